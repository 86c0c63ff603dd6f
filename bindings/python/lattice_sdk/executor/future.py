"""The future of one job, and how the job's end becomes its result or its exception."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar

from .._waiting import short_sleeps
from ..errors import LatticeError
from ._worker import NOT_SHARED
from .exchange import Parcel

Result = TypeVar("Result")
MOST_OUTPUT_BYTES = 1 << 20

# An outcome stands if its interpreter then crashed or lingered, but not if its GPU was at fault.
_OWN_ENDS = ("exit_code", "signal", "walltime_exceeded")
_FAILURES_TO_PICKLE = {
    "unreadable call": (
        "could not load its function and arguments",
        "Their modules must be importable on the node, from the caller's sys.path.",
    ),
    "unwritable result": (
        "could not send its result back",
        "Return something that can be pickled, and check that the disk has room.",
    ),
    "unreadable result": (
        "returned something that cannot be loaded here",
        "Return something that can be unpickled by the caller.",
    ),
    "unwritable exception": ("raised an exception that cannot be pickled", "See the traceback."),
    "unreadable exception": ("raised an exception that cannot be unpickled", "See the traceback."),
}
_HINTS = {
    "walltime_exceeded": "Give it a longer `walltime`.",
    "cancelled": "Submit it again if it is still wanted.",
}


class JobError(LatticeError):
    """A job gave neither a result nor an exception. `reason` is as `lattice status` shows it."""

    job_id: int
    reason: str
    exit_code: int | None


class RemoteTraceback(Exception):
    """The `__cause__` of an exception from a job."""


class JobFuture(Future[Result]):
    """Unlike other futures, it can also be cancelled while it runs, which stops its job."""

    def __init__(
        self,
        parcel: Parcel,
        on_cancel: Callable[["JobFuture[Any]"], None],
        read_logs: Callable[..., str] | None,
    ) -> None:
        super().__init__()
        self.job_id: int | None = None
        """None if its arguments could not be pickled."""
        self._parcel = parcel
        self._on_cancel = on_cancel
        self._read_logs = read_logs
        self._lock = threading.Lock()
        self._has_told_waiters = False
        self._is_running = False
        self._last_output: str | None = None

    def running(self) -> bool:
        return self._is_running and not self.done()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        for seconds in short_sleeps(timeout):
            with contextlib.suppress(TimeoutError):
                return super().exception(seconds)
        raise TimeoutError(f"job {self.job_id} has not ended")

    def result(self, timeout: float | None = None) -> Result:
        try:
            self.exception(timeout)
            return super().result()
        finally:
            del self  # The job's exception would keep this frame, and so its own future.

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        with self._lock:
            is_first, self._has_told_waiters = not self._has_told_waiters, True
        if is_first:
            self.set_running_or_notify_cancel()
            self._on_cancel(self)
        return True

    def output(self) -> str:
        """What the job has printed so far: the last MiB, unless it has an `output` of its own."""
        if self._read_logs and self.job_id:
            return self._read_logs(self.job_id)
        with self._lock:
            if self._last_output is None:
                return self._parcel.read_output(MOST_OUTPUT_BYTES)
            return self._last_output

    def __repr__(self) -> str:
        if self.done():
            state = "cancelled" if self.cancelled() else "failed" if self.exception() else "done"
        else:
            state = "running" if self._is_running else "pending"
        return f"<JobFuture of job {self.job_id}: {state}>"

    def _end(self, job: dict[str, Any]) -> None:
        value: Any
        kind, trace, value = "nothing", "", None
        if not self.cancelled() and (job["state"] == "Completed" or job["reason"] in _OWN_ENDS):
            kind, trace, value = self._parcel.read(job["attempt"])
        self._keep_output()
        if kind == "returned":
            with contextlib.suppress(InvalidStateError):
                self.set_result(value)
            return
        error = value if kind == "raised" else self._explain(job, kind, trace, value)
        if trace:
            cause = RemoteTraceback(f"in job {self.job_id}:\n{trace.rstrip()}")
            # A frozen dataclass would refuse an assignment.
            BaseException.__setattr__(error, "__cause__", cause)
        self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._keep_output()
        with contextlib.suppress(InvalidStateError):
            self.set_exception(error)

    def _keep_output(self) -> None:
        with self._lock:
            if self._last_output is None:
                self._last_output = ""
                with contextlib.suppress(OSError):
                    self._last_output = self._parcel.read_output(MOST_OUTPUT_BYTES)
                self._parcel.remove()

    def _end_of_output(self) -> str:
        if not self._read_logs:
            return self._last_output or ""
        try:
            return self._read_logs(self.job_id, tail=20)
        except LatticeError:  # Why the job ended matters more.
            return ""

    def _explain(self, job: dict[str, Any], kind: str, trace: str, value: object) -> JobError:
        shared = self._parcel.path.parent
        if kind in _FAILURES_TO_PICKLE:
            what, hint = _FAILURES_TO_PICKLE[kind]
            what += f": {trace.strip().splitlines()[-1] if trace else repr(value)}"
        elif (job["reason"] == "launch_failed" and str(shared) in job["message"]) or (
            job["exit_code"] == NOT_SHARED and self._read_logs
        ):
            what = f"ran on {job['nodes'][0]}, which cannot see {shared}"
            hint = "Give the Executor a `directory` on a file system that the nodes share."
        elif job["reason"] == "launch_failed":
            what = f"could not start: {job['message']}"
            hint = "The nodes need this interpreter and this working directory, at the same paths."
        else:
            what = f"ended with no result: {job['message'] or 'it exited with 0'}"
            if last_lines := self._end_of_output().strip()[-1000:]:
                what += f"\nIts output ends:\n{last_lines}"
            hint = _HINTS.get(job["reason"], f"See `lattice status {job['id']}`.")
        error = JobError(f"job {job['id']} {what}", hint)
        error.job_id, error.reason, error.exit_code = job["id"], job["reason"], job["exit_code"]
        if not trace and isinstance(value, BaseException):
            error.__cause__ = value
        return error
