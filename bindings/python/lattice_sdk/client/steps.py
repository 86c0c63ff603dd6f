"""Programs and terminals on the nodes of a running job."""

import contextlib
import enum
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

from _lattice_native.api.messages import AllocationState

from .._ffi import CData, PathLike, Struct, call, call_for, ffi, lib, logger, parse_enum
from ..errors import LatticeError, LatticeInvalidError, LatticeStateError, LatticeTimeoutError
from ..units import Duration, to_seconds
from .codec import host_list, signal_number
from .connection import Connection, Operation, when_collected
from .mailbox import EndedError, Mailbox, OverdueError
from .spec import Word, listed, pairs, words_of
from .streams import deadline_after
from .submission import current_directory
from .twin import blocking, finish

_HANG_UP_PATIENCE_SECONDS = 2


class StepOptions(TypedDict, total=False):
    """Each means what the option of `lattice launch` does."""

    name: str
    nodes: int
    max_nodes: int
    tasks: int
    tasks_per_node: int
    cpus_per_task: int
    gpus: int
    gpus_per_node: int
    gpus_per_task: int
    nodelist: str | Sequence[str]
    exclude: str | Sequence[str]
    distribution: str
    plane_size: int
    pmi: str
    fence_timeout: Duration
    walltime: Duration
    env: Mapping[str, object]
    inherit_env: bool
    working_dir: PathLike
    input_to: PathLike | int
    output: PathLike
    error_output: PathLike
    append: bool
    label: bool
    unbuffered: bool
    keep_going: bool
    exclusive: bool
    overcommit: bool
    ends_session: bool
    uenv: PathLike
    view: str | Sequence[str]
    tools_uenv: PathLike
    image: str
    container_mounts: str | Sequence[str]


@dataclass(frozen=True, slots=True)
class StepData:
    data: bytes
    rank: int
    is_error: bool
    """It was written to standard error."""

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


@dataclass(frozen=True, slots=True)
class StepResult:
    state: AllocationState
    exit_code: int
    """128 + N for signal N."""
    signal: int
    rank: int | None
    """The one that failed."""
    message: str
    stdout: str = ""
    """What had not been read before."""
    stderr: str = ""


_Distribution = enum.IntEnum("_Distribution", "BLOCK CYCLIC PLANE ARBITRARY", start=0)
_Pmi = enum.IntEnum("_Pmi", "ALL NONE PMI2 PMIX", start=0)
_Distribution.__name__, _Pmi.__name__ = "distribution", "kind of PMI"
_FLAGS = ("append", "label", "unbuffered", "keep_going", "exclusive", "overcommit", "ends_session")
_MEMBERS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "container_mounts": (
        "container_mounts",
        lambda each: [*filter(None, listed(each).split(","))],
    ),
    "distribution": ("distribution", lambda name: parse_enum(_Distribution, name)),
    "exclude": ("exclude", host_list),
    "fence_timeout": ("fence_timeout_seconds", to_seconds),
    "input_to": ("input", str),
    "nodelist": ("nodelist", host_list),
    "pmi": ("pmi", lambda name: parse_enum(_Pmi, name)),
    "view": ("view", listed),
    "walltime": ("walltime_seconds", to_seconds),
}


def step_spec(command: str | Sequence[Word] | None, options: StepOptions) -> Struct:
    for name in options.keys() - StepOptions.__annotations__.keys():
        raise TypeError(f"a step has no option {name!r}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    added = dict(pair.split("=", 1) for pair in pairs(given.pop("env", {}), "env"))
    inherits = given.pop("inherit_env", True)
    if added and not inherits:
        raise LatticeInvalidError(
            "env cannot be added to the job's own environment",
            "Put `env NAME=VALUE` in the command.",
        )
    flags = sum(
        getattr(lib, f"LATTICE_STEP_{name.upper()}") for name in _FLAGS if given.pop(name, 0)
    )
    spec = Struct(
        "lattice_step_spec",
        command=["/bin/sh", "-c", command] if isinstance(command, str) else words_of(command or ()),
        environment=[*pairs({**os.environ.copy(), **added}, "env")] if inherits else None,
        working_dir=os.path.join(current_directory(), given.pop("working_dir", "")).rstrip("/")
        or "/",
        flags=flags | lib.LATTICE_STEP_INHERIT_UMASK | lib.LATTICE_STEP_INHERIT_LIMITS,
    )
    for name, value in given.items():
        member, convert = _MEMBERS.get(name, (name, lambda same: same))
        spec.set(member, convert(value))
    return spec


class _Step(Operation[StepData]):
    def __init__(self, connection: Connection, job_id: int, spec: Struct) -> None:
        super().__init__(connection)
        self._arguments = job_id, spec
        self.started: Mailbox[int] = Mailbox()
        self.result: StepResult | None = None
        # What waits for room, each with whom to tell. None closes the input.
        self.input: deque[tuple[memoryview | None, Mailbox[None]]] = deque()

    def open(self, client: CData) -> None:
        job_id, spec = self._arguments
        self.pointer = call_for(
            "lattice_step *", lib.lattice_step_new, client, job_id, spec.pointer
        )

    def own_loop(self) -> tuple[int, int]:
        timeout_ms = lib.lattice_step_get_timeout_ms(self.pointer)
        return lib.lattice_step_get_fd(self.pointer), timeout_ms

    def advance(self) -> None:
        call(lib.lattice_step_process, self.pointer)
        self._feed()
        if self.mailbox.items:
            return
        while event := lib.lattice_step_next_event(self.pointer):
            self._note(event, bytes(ffi.buffer(event.data, event.size)))

    def _note(self, event: CData, data: bytes) -> None:
        if event.kind == lib.LATTICE_STEP_STARTED:
            self.started.put(event.step)
        elif event.kind in (lib.LATTICE_STEP_OUTPUT, lib.LATTICE_STEP_ERROR_OUTPUT) and data:
            self.mailbox.put(StepData(data, event.rank, event.kind != lib.LATTICE_STEP_OUTPUT))
        elif event.kind == lib.LATTICE_STEP_NOTICE:
            logger.warning("%s", data.decode(errors="replace"))
        elif event.kind == lib.LATTICE_STEP_ENDED:
            state, rank = [*AllocationState][event.state], event.rank if event.rank >= 0 else None
            message = data.decode(errors="replace")
            self.result = StepResult(state, event.exit_code, event.signal, rank, message)
            self.started.put(event.step)
            self.mailbox.end()

    def _feed(self) -> None:
        while self.input:
            data, sent = self.input[0]
            try:
                if data is None:
                    call(lib.lattice_step_close_input, self.pointer)
                else:
                    write = lib.lattice_step_write, self.pointer, ffi.from_buffer(data), len(data)
                    if (taken := call_for("size_t", *write)) < len(data):
                        self.input[0] = data[taken:], sent
                        return
            except LatticeError as failure:
                sent.end(failure)
            sent.end()
            self.input.popleft()

    def free(self) -> None:
        lib.lattice_step_free(self.pointer or ffi.NULL)
        self.started.end()
        for _, sent in self.input.copy():
            sent.end()

    def send(self, data: bytes | str | None) -> Mailbox[None]:
        sent: Mailbox[None] = Mailbox()
        raw = data.encode() if isinstance(data, str) else data
        self.input.append((None if raw is None else memoryview(memoryview(raw).tobytes()), sent))
        self.connection.act(self, self._feed)
        if self.mailbox.has_ended:
            self.input.clear()
            sent.end()
        return sent

    def tell(self, function: Callable[..., int], *arguments: int) -> None:
        self.connection.act(self, lambda: call(function, self.pointer, *arguments))


class Launch:
    """A step that runs, and an async iterator over its output. Closing it hangs the step up."""

    number: int
    """In its job."""

    def __init__(self, connection: Connection, job_id: int, spec: Struct) -> None:
        self.job_id = job_id
        self._step = _Step(connection, job_id, spec)
        self._unread: deque[StepData] = deque()
        self._stop = when_collected(self, self._step.stop)

    async def _start(self, deadline: float | None) -> Self:
        try:
            self._step.connection.start(self._step)
            self.number = await self._step.started.take(deadline)
        except EndedError:
            await self._wait(None)  # It raises why.
        except BaseException:
            await self.close()
            raise
        return self

    async def read(self, timeout: Duration | None = None) -> StepData | None:
        """The next piece of output, or None at the end. The ranks wait while much is unread."""
        if self._unread:
            return self._unread.popleft()
        with self._in_time():
            return await self._read(deadline_after(timeout))

    async def _read(self, deadline: float | None) -> StepData | None:
        try:
            return await self._step.take(deadline)
        except EndedError:
            return None

    @contextlib.contextmanager
    def _in_time(self) -> Iterator[None]:
        try:
            yield
        except OverdueError:
            raise LatticeTimeoutError(
                f"step {self.number} of job {self.job_id} goes on", "Wait again, or close it."
            ) from None

    async def write(self, data: bytes | str) -> None:
        """Waits while 1 MiB has not been read. What a step that has ended is sent is dropped."""
        with contextlib.suppress(EndedError):
            await self._step.send(data).take()

    def close_input(self) -> None:
        self._step.send(None)

    def signal(self, signal: int | str) -> None:
        """For every rank; in a terminal, for its foreground."""
        if not 0 < (number := signal_number(signal)) <= 64:
            raise LatticeInvalidError(f"{number} is no signal", "Give one of the signal module's.")
        self._step.tell(lib.lattice_step_signal, number)

    def resize(self, rows: int, columns: int) -> None:
        if not (0 < rows < 1 << 16 and 0 < columns < 1 << 16):
            raise LatticeInvalidError(f"{rows} by {columns} is no size", "Give 1 to 65,535.")
        self._step.tell(lib.lattice_step_resize, int(rows), int(columns))

    async def wait(self, timeout: Duration | None = None) -> StepResult:
        """Reads the rest of the output into the result. A timeout loses none of it."""
        with self._in_time():
            return await self._wait(deadline_after(timeout))

    async def _wait(self, deadline: float | None) -> StepResult:
        while piece := await self._read(deadline):
            self._unread.append(piece)
            if deadline is not None and time.monotonic() > deadline and not self._step.result:
                raise OverdueError
        end = self._step.result
        if not end:
            raise LatticeStateError("the step was closed before its end", "Launch another.")
        stdout, stderr = (
            b"".join(each.data for each in self._unread if each.is_error == is_error)
            for is_error in (False, True)
        )
        self._unread.clear()
        self._step.result = replace(
            end,
            stdout=end.stdout + stdout.decode(errors="replace"),
            stderr=end.stderr + stderr.decode(errors="replace"),
        )
        return self._step.result

    async def close(self) -> None:
        """Hangs it up, unless it has ended."""
        self._step.tell(lib.lattice_step_hang_up)
        deadline = time.monotonic() + _HANG_UP_PATIENCE_SECONDS
        try:
            with contextlib.suppress(LatticeError, EndedError, OverdueError):
                while True:
                    await self._step.take(deadline)
        finally:
            self._stop()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StepData:
        if piece := await self.read():
            return piece
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class BlockingLaunch:
    """A step that runs, and an iterator over its output. Closing it hangs the step up."""

    def __init__(self, twin: Launch) -> None:
        self._twin = twin
        self.job_id, self.number = twin.job_id, twin.number
        self.close_input, self.signal, self.resize = twin.close_input, twin.signal, twin.resize

    read = blocking(Launch.read)
    write = blocking(Launch.write)
    wait = blocking(Launch.wait)
    close = blocking(Launch.close)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> StepData:
        if piece := finish(self._twin.read()):
            return piece
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
