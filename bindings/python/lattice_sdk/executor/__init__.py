"""A `concurrent.futures` executor whose calls run as jobs."""

import concurrent.futures
import copy
import functools
import itertools
import os
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar

from .._ffi import PathLike
from ..client import AllocationSpec, BlockingClient, LatticeClient
from ..cluster import LocalCluster
from ..errors import LatticeError, LatticeInvalidError
from ..units import Duration, to_milliseconds
from .exchange import WORKER, make_private_directory
from .future import JobError, JobFuture, RemoteTraceback
from .tracker import Tracker

__all__ = ["Executor", "JobError", "JobFuture", "RemoteTraceback"]

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_NOT_FOR_CALLS = ("entrypoint", "command", "script", "script_text", "arguments", "array")


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    for name in _NOT_FOR_CALLS:
        if name in options:
            raise LatticeInvalidError(
                f"an Executor's jobs take no `{name}`", "Give a function to submit() or map()."
            )
    AllocationSpec(command=["python"], **options)
    return options


def _name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")[:100]


class Executor(concurrent.futures.Executor):
    """Runs each call as a job, with this interpreter, sys.path, environment and directory.

    `job_options` are those of AllocationSpec, such as `gpus` and `walltime`. Calls and results pass
    through a private directory in `directory`, which the nodes must share: by default
    ~/.cache/lattice, or a LocalCluster's own. Futures fail once the cluster has been out of reach
    for `patience`.
    """

    def __init__(
        self,
        cluster: LocalCluster | BlockingClient | LatticeClient,
        *,
        directory: PathLike | None = None,
        patience: Duration = "10m",
        **job_options: Any,
    ) -> None:
        self._job_options = _checked(job_options)
        patience_seconds = to_milliseconds(patience) / 1000
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "lattice")
        match cluster:
            case LocalCluster():
                client, usual = cluster.client(), cluster.directory
            case LatticeClient():
                client = cluster.blocking()
            case BlockingClient():
                client = cluster
            case _:
                raise TypeError(f"an Executor needs a LocalCluster or a client, not {cluster!r}")
        self.directory = make_private_directory(Path(directory or usual).expanduser().absolute())
        self._tracker = Tracker(client, self.directory, patience_seconds)
        self._original: Executor | None = None
        closer: Any = weakref.finalize(self, self._tracker.close)
        closer.atexit = False

    def options(self, **job_options: Any) -> Self:
        """This executor, with other options for what is submitted through the result."""
        view = copy.copy(self)
        view._job_options = _checked(self._job_options | job_options)
        view._original = self
        return view

    def submit(
        self,
        fn: Callable[_Parameters, _Result],
        /,
        *args: _Parameters.args,
        **kwargs: _Parameters.kwargs,
    ) -> JobFuture[_Result]:
        """Returns once the job is queued, and raises LatticeError if the cluster refuses it."""
        tracker = self._tracker
        read_logs = tracker.client.logs if self._job_options.get("output") else None
        with tracker.submitting() as parcel:
            future: JobFuture[_Result] = JobFuture(parcel, tracker.cancel_job, read_logs)
            try:
                parcel.write(fn, args, kwargs)
            except OSError as cause:
                if not cause.errno:
                    raise
                raise LatticeError(
                    f"cannot write the call to {self.directory}: {cause.strerror}",
                    "Check that it is still there, and that its disk has room.",
                ) from cause
            except Exception as error:
                error.add_note("A job's function and arguments must be picklable.")
                future._fail(error)
                return future
            options = {"name": _name_of(fn), **self._job_options}
            options["output"] = options.get("output") or str(parcel.output).replace("%", "%%")
            flags = ["-B"] * sys.dont_write_bytecode + ["-O"] * sys.flags.optimize
            command = [sys.executable, "-P", "-u", *flags, str(WORKER), str(parcel.path)]
            future.job_id = tracker.client.submit(AllocationSpec(command=command, **options)).id
            tracker.add(future.job_id, future)
        return future

    def map(
        self,
        fn: Callable[..., _Result],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[_Result]:
        """Each job makes `chunksize` of the calls. A failure or a timeout cancels the rest."""
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        calls = zip(*iterables, strict=False)
        chunks = iter(lambda: [*itertools.islice(calls, chunksize)], [])
        named = self.options(name=self._job_options.get("name") or _name_of(fn))
        deadline = None if timeout is None else time.monotonic() + timeout
        futures: deque[JobFuture[list[_Result]]] = deque()

        # Being local, it is sent whole, and the job need not import this package.
        def call_each(function: Any, chunk: list[Any]) -> list[Any]:
            return [function(*arguments) for arguments in chunk]

        def results() -> Generator[_Result, None, None]:
            try:
                while futures:
                    left = None if deadline is None else deadline - time.monotonic()
                    futures[0].exception(left)
                    yield from futures.popleft().result()
            finally:
                cancel_rest()

        def cancel_rest() -> None:
            while futures:
                futures.pop().cancel()

        try:
            for chunk in chunks:
                futures.append(named.submit(call_each, fn, chunk))
        except BaseException:
            cancel_rest()
            raise
        return results()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """`cancel_futures` cancels those whose jobs are not running."""
        self._tracker.close()
        if cancel_futures:
            self._tracker.cancel_waiting()
        if wait:
            self._tracker.wait()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Waits for the jobs; but Ctrl-C, before or meanwhile, cancels them."""
        try:
            if kind is not KeyboardInterrupt:
                self.shutdown()
        finally:
            self._tracker.close()
            self._tracker.cancel_futures()
            self._tracker.wait()
