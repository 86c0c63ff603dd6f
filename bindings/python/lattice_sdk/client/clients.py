"""The two clients, with the verbs that do more than one call of the API."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import (
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from typing import Any, Concatenate, ParamSpec, Unpack

from _lattice_native.api.messages import (
    Allocation,
    AllocationState,
    AskedJob,
    Checkpoint,
    Dag,
    JobPort,
    Round,
    SubmitDagResponse,
    SubmitResponse,
)
from _lattice_native.api.methods import STREAMS, AsyncMethods, BlockingMethods

from .._ffi import PathLike, Struct, lib, logger
from ..errors import LatticeError, LatticeInvalidError, LatticeStateError, LatticeTimeoutError
from ..table import Table
from ..units import Duration, Time, to_epoch_milliseconds
from .codec import Id, Json, decode, job_reference, table_of
from .connection import Connection
from .forwarding import Forward, Forwarding, ForwardOptions
from .logs import LineCutter, LogLine
from .mailbox import OverdueError
from .spec import AllocationSpec, Word
from .steps import BlockingLaunch, Launch, StepOptions, StepResult, step_spec
from .streams import Stream, blocking_stream, deadline_after
from .submission import Described, describe_dag, describe_job
from .twin import blocking, finish

_P = ParamSpec("_P")
_DAG_PAUSE_SECONDS = 0.01
_CLEAN_UP_SECONDS = 2
_SHORTEST_WAIT_SECONDS = 1


def _spec_of(spec: AllocationSpec | None, fields: Mapping[str, Any]) -> AllocationSpec:
    if spec is not None and not isinstance(spec, AllocationSpec):
        raise TypeError(f"expected an AllocationSpec or keywords such as `script`, not {spec!r}")
    return dataclasses.replace(spec, **fields) if spec else AllocationSpec(**fields)


@contextlib.contextmanager
def _in_time(complaint: str) -> Iterator[None]:
    try:
        yield
    except OverdueError:
        raise LatticeTimeoutError(
            f"{complaint} in the time allowed", "It goes on; wait again, or cancel it."
        ) from None


def _has_started(job: Allocation) -> bool:
    return job.has_ended or job.state in (AllocationState.RUNNING, AllocationState.CHECKPOINTING)


class LatticeClient(AsyncMethods):
    """A cluster's API for asyncio. After a failure of a server it goes on at another."""

    status = AsyncMethods.get_allocation
    why = AsyncMethods.explain

    async def call(self, method: str, request: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Any method that is no stream, by its name in the API, with the API's JSON."""
        if method in STREAMS:
            raise LatticeInvalidError(f"{method} is a stream", "Use stream().")
        return await self._call(method, request or {})

    def stream(self, method: str, request: Mapping[str, Any] | None = None) -> Stream[Json]:
        """The same for a method that streams."""
        call = self._stream_call(method, request or {})
        return Stream(call, lambda reply: () if reply is None else [reply])

    def blocking(self) -> "BlockingClient":
        """Its twin on the same connection. Closing either closes both."""
        twin = BlockingClient.__new__(BlockingClient)
        twin._adopt(self._connection)
        return twin

    async def submit(
        self,
        spec: AllocationSpec | None = None,
        /,
        *,
        check_only: bool = False,
        request_id: str | None = None,
        **fields: Any,
    ) -> SubmitResponse:
        """Returns once the job is durable. `fields` are AllocationSpec's, and outrank `spec`.

        check_only: Only ask whether it would be accepted. The id is then 0.
        request_id: A submission that repeats it gets the first one's id, and does nothing.
        """
        job = await describe_job(self._connection, _spec_of(spec, fields))
        reply = await self._send("Submit", "allocation", job, check_only, request_id)
        return decode(SubmitResponse, reply)

    async def submit_dag(
        self,
        workflow: PathLike | Mapping[str, Any],
        *,
        tenant: str | None = None,
        vcluster: str | None = None,
        check_only: bool = False,
        request_id: str | None = None,
    ) -> SubmitDagResponse:
        """Submits all the jobs of a YAML or JSON file, or of a mapping with its keys, or none."""
        dag = await describe_dag(self._connection, workflow, tenant, vcluster)
        reply = await self._send("SubmitDag", "dag", dag, check_only, request_id)
        return decode(SubmitDagResponse, reply)

    async def create_session(
        self,
        spec: AllocationSpec | None = None,
        /,
        *,
        check_only: bool = False,
        request_id: str | None = None,
        **fields: Any,
    ) -> SubmitResponse:
        """Submits a job that only holds nodes for steps, until end_session() or its time limit."""
        job = await describe_job(self._connection, _spec_of(spec, fields), is_session=True)
        reply = await self._send("CreateSession", "allocation", job, check_only, request_id)
        return decode(SubmitResponse, reply)

    async def replay_on_gpu(
        self,
        gpu: str,
        spec: AllocationSpec | None = None,
        /,
        *,
        request_id: str | None = None,
        **fields: Any,
    ) -> Round:
        """Runs a job on a GPU and two trusted peers. After wait_dag(), get_round() has the vote."""
        job = await describe_job(self._connection, _spec_of(spec, fields))
        if job.check_only:
            raise LatticeInvalidError("a replay cannot only be checked", "Check it as a job.")
        for warning in job.warnings:
            logger.warning("%s", warning)
        request = {"id": gpu, "allocation": job.spec, "request_id": request_id}
        return await self._ask("ReplayOnGpu", request, Round)

    async def _send(
        self, method: str, key: str, work: Described, check_only: bool, request_id: str | None
    ) -> Json:
        if work.check_only and not check_only:
            work.warnings.append("nothing is submitted, since the script asks only for a check")
        for warning in work.warnings:
            logger.warning("%s", warning)
        check_only = check_only or work.check_only
        request = {key: work.spec, "check_only": check_only, "request_id": request_id}
        reply = await self._call(method, request)
        for warning in reply["warnings"]:
            logger.warning("%s", warning)
        return reply | {"warnings": work.warnings + reply["warnings"]}

    async def wait(self, job: Id, timeout: Duration | None = None) -> Allocation:
        """The job once it has ended, however it did.

        Given an array, it waits for all of the tasks, and gives the first that did not complete,
        or else the last.
        """
        return await self._wait(job, deadline_after(timeout))

    async def wait_all(
        self, jobs: Iterable[Id], timeout: Duration | None = None
    ) -> Table[Allocation]:
        """What wait() gives for each, in their order."""
        if isinstance(jobs, str):
            raise TypeError(f"expected a list of jobs, not {jobs!r}")
        deadline = deadline_after(timeout)
        return table_of(Allocation, [await self._wait(job, deadline) for job in jobs])

    async def wait_for_start(self, job: Id, timeout: Duration | None = None) -> Allocation:
        """The job once it runs or has ended."""
        with _in_time(f"job {job_reference(job)} has not started"):
            return await self._watch_until(job, _has_started, deadline_after(timeout))

    async def wait_dag(self, dag: Id, timeout: Duration | None = None) -> Dag:
        """The DAG once all of its jobs have ended."""
        deadline = deadline_after(timeout)
        found = await self.get_dag(dag)
        with _in_time(f"DAG {found.id} has not ended"):
            while not found.has_ended:
                await self._wait_for_listed(await self.list_allocations(dag_id=found.id), deadline)
                found = await self.get_dag(dag)
                if not found.has_ended and deadline and time.monotonic() > deadline:
                    raise OverdueError
                if not found.has_ended:
                    await self._connection.pause(_DAG_PAUSE_SECONDS)
        return found

    async def checkpoint(self, job: Id, timeout: Duration | None = None) -> Checkpoint:
        """Asks a running job for a checkpoint, and gives it once it is written.

        Given an array, it waits for each running task, and gives the last one's.
        request_checkpoint() does not wait.
        """
        deadline = deadline_after(timeout)
        asked = await self.request_checkpoint(job)
        with _in_time(f"job {job_reference(job)} has not made its checkpoint"):
            return [await self._wait_for_checkpoint(each, deadline) for each in asked][-1]

    async def _wait_for_checkpoint(self, asked: AskedJob, deadline: float | None) -> Checkpoint:
        def has_answered(now: Allocation) -> bool:
            status = now.checkpoint
            return not (status and status.pending and status.request == asked.request)

        # The id of an array's first task would stand for all of them.
        task = f"{asked.array_id}_{asked.array_index}" if asked.array_id else asked.id
        status = (await self._watch_until(task, has_answered, deadline)).checkpoint
        if status and status.last and status.last.number > asked.earlier:
            return status.last
        why = status.message if status and status.failures else "it stopped running first"
        raise LatticeStateError(f"job {task} made no checkpoint: {why}", "See its output.")

    async def _wait(self, job: Id, deadline: float | None) -> Allocation:
        reference = job_reference(job)
        with _in_time(f"job {reference} has not ended"):
            first = await self._watch_until(job, lambda now: now.has_ended, deadline)
            if not first.array_id or reference != str(first.array_id):
                return first
            listed = await self.list_allocations(array_id=first.array_id)
            tasks = await self._wait_for_listed(listed, deadline)
        return next((t for t in tasks if t.state is not AllocationState.COMPLETED), tasks[-1])

    async def _wait_for_listed(
        self, jobs: Iterable[Allocation], deadline: float | None
    ) -> list[Allocation]:
        return [
            job
            if job.has_ended
            else await self._watch_until(job, lambda now: now.has_ended, deadline)
            for job in jobs
        ]

    async def _watch_until(
        self, job: Id, is_wanted: Callable[[Allocation], bool], deadline: float | None
    ) -> Allocation:
        async with self.watch(job) as changes:
            # With no time left, one answer is still worth a short wait.
            limit = deadline and max(deadline, time.monotonic() + _SHORTEST_WAIT_SECONDS)
            while now := await changes._next(limit):
                if is_wanted(now):
                    return now
                limit = deadline
        raise LatticeError("the server ended the watch early", "Wait again.", "corrupt")

    def stream_logs(
        self,
        job: Id,
        *,
        follow: bool = True,
        tail: int | None = None,
        offset: int | None = None,
        error_file: bool = False,
        since: Time | None = None,
        until: Time | None = None,
        node: str | None = None,
        timestamps: bool = False,
        stored: bool = False,
    ) -> Stream[LogLine]:
        """The lines of a job's output, until it has ended.

        follow: If false, only those that are there.
        tail, offset: Start this many lines before the end, or at this byte.
        error_file: Only standard error.
        since, until, node: Only what was written in this period, or on this node.
        timestamps: Start each line with its time, its node and its stream.
        stored: Read Lattice's record, even if the job's own file would do.
        """
        request = {
            "id": job_reference(job),
            "tail": tail,
            "offset": offset,
            "error_file": error_file,
            "since_time_ms": None if since is None else to_epoch_milliseconds(since),
            "until_time_ms": None if until is None else to_epoch_milliseconds(until),
            "node": node,
            "timestamps": timestamps,
            "stored": stored,
        }
        if tail == 0:
            raise LatticeInvalidError("the tail is 0 lines", "Give 1 or more, or None for all.")
        return Stream(
            self._stream_call("StreamLogs" if follow else "GetLogs", request), LineCutter()
        )

    async def logs(
        self,
        job: Id,
        *,
        tail: int | None = None,
        error_file: bool = False,
        since: Time | None = None,
        until: Time | None = None,
        node: str | None = None,
        timestamps: bool = False,
        stored: bool = False,
    ) -> str:
        """A job's output so far, or its last `tail` lines. What is not UTF-8 is replaced.

        The other options are those of `stream_logs`.
        """
        if tail == 0:  # To the server, that is all of it.
            return ""
        pieces = []
        async with self.get_logs(
            job,
            tail=tail,
            error_file=error_file,
            since=since,
            until=until,
            node=node,
            timestamps=timestamps,
            stored=stored,
        ) as chunks:
            try:
                while chunk := await chunks._next(deadline_after(self._connection.timeout)):
                    pieces.append(chunk.data)
            except OverdueError:
                raise LatticeTimeoutError(
                    f"the output of job {job_reference(job)} did not come in the time allowed",
                    "Check the server, and the job's first node.",
                ) from None
        return b"".join(pieces).decode(errors="replace")

    @contextlib.asynccontextmanager
    async def session(
        self,
        spec: AllocationSpec | None = None,
        /,
        *,
        timeout: Duration | None = None,
        **fields: Any,
    ) -> AsyncIterator[Allocation]:
        """Holds nodes throughout a `with` block, which begins once it has them."""
        session = await self._open_session(spec, timeout, fields)
        try:
            yield session
        except BaseException:
            await self._abandon_session(session)
            raise
        await self.end_session(session)

    async def _open_session(
        self, spec: AllocationSpec | None, timeout: Duration | None, fields: Mapping[str, Any]
    ) -> Allocation:
        deadline = deadline_after(timeout)
        submitted = await self.create_session(_spec_of(spec, fields))
        try:
            session = await self._watch_until(submitted, _has_started, deadline)
        except BaseException as failure:
            await self._abandon_session(submitted)
            if not isinstance(failure, OverdueError):
                raise
            raise LatticeTimeoutError(
                f"session {submitted.id} did not start in the time allowed, and was cancelled",
                "Allow more time, or ask for less.",
            ) from None
        if session.has_ended:
            raise LatticeStateError(
                f"session {session.id} is {session.state}: {session.message}", "Ask for another."
            )
        return session

    async def _abandon_session(self, session: Id) -> None:
        """Neither hides nor long delays the exception that is on its way."""
        request = {"id": job_reference(session), "exit_code": 1}
        try:
            await self._call("EndSession", request, deadline_after(_CLEAN_UP_SECONDS))
        except (LatticeError, OverdueError):
            logger.warning("could not end session %s; cancel it", request["id"])

    async def launch(
        self, job: Id, command: str | Sequence[Word], **options: Unpack[StepOptions]
    ) -> Launch:
        """Starts a program, or a command line for /bin/sh, on the nodes of a running job."""
        return await self._launch(job, step_spec(command, options))

    async def run(
        self,
        job: Id,
        command: str | Sequence[Word],
        *,
        input: bytes | str = b"",
        timeout: Duration | None = None,
        **options: Unpack[StepOptions],
    ) -> StepResult:
        """Launches a step, and gives its output and how it ended. A timeout hangs it up."""
        deadline = deadline_after(timeout)
        try:
            async with await self._launch(job, step_spec(command, options), deadline) as step:
                step._step.send(input)
                step.close_input()
                return await step._wait(deadline)
        except OverdueError:
            raise LatticeTimeoutError(
                "the step did not end in the time allowed, and was hung up", "Allow more time."
            ) from None

    async def attach(
        self,
        job: Id,
        command: str | Sequence[Word] | None = None,
        *,
        rows: int = 24,
        columns: int = 80,
        term: str = "xterm",
        **options: Unpack[StepOptions],
    ) -> Launch:
        """Opens a terminal in a running job, by default with a shell on its first node."""
        spec = step_spec(command, options)
        for name, value in {"rows": rows, "columns": columns, "term": term}.items():
            spec.set(name, value)
        spec.pointer.flags |= lib.LATTICE_STEP_TERMINAL
        return await self._launch(job, spec)

    async def _launch(self, job: Id, spec: Struct, deadline: float | None = None) -> Launch:
        reference = job_reference(job)
        job_id = (await self.status(reference)).id if "_" in reference else int(reference)
        if os.environ.get("LATTICE_ALLOC_ID") == str(job_id) and "LATTICE_NODE" in os.environ:
            spec.pointer.flags |= lib.LATTICE_STEP_DIRECT
        return await Launch(self._connection, job_id, spec)._start(deadline)

    @contextlib.asynccontextmanager
    async def forward(
        self, job: Id, port: int | str, **options: Unpack[ForwardOptions]
    ) -> AsyncIterator[Forward]:
        """Makes a job's port, given by number or name, a local one throughout a `with` block."""
        forwarding = await self._forward(job, port, options)
        try:
            yield await forwarding.start()
        finally:
            await forwarding.close()

    async def _forward(self, job: Id, port: int | str, options: ForwardOptions) -> Forwarding:
        request = {"id": job_reference(job), "port": str(port), "node": options.get("node")}
        return Forwarding(self._connection, await self._ask("FindPort", request, JobPort), options)


def _blocking_launch(
    method: Callable[Concatenate[Any, _P], Coroutine[Any, Any, Launch]],
) -> Callable[Concatenate[Any, _P], BlockingLaunch]:
    @functools.wraps(method)
    def call(self: Any, /, *arguments: _P.args, **keywords: _P.kwargs) -> BlockingLaunch:
        return BlockingLaunch(finish(method(self._twin, *arguments, **keywords)))

    return call


class BlockingClient(BlockingMethods):
    """LatticeClient without `await`. Threads may share it, and it works inside an event loop."""

    def _adopt(self, connection: Connection) -> None:
        self._twin = LatticeClient.__new__(LatticeClient)
        self._twin._connection = self._connection = connection

    status = blocking(LatticeClient.get_allocation)
    why = blocking(LatticeClient.explain)
    call = blocking(LatticeClient.call)
    stream = blocking_stream(LatticeClient.stream)
    submit = blocking(LatticeClient.submit)
    submit_dag = blocking(LatticeClient.submit_dag)
    create_session = blocking(LatticeClient.create_session)
    replay_on_gpu = blocking(LatticeClient.replay_on_gpu)
    wait = blocking(LatticeClient.wait)
    wait_all = blocking(LatticeClient.wait_all)
    wait_for_start = blocking(LatticeClient.wait_for_start)
    wait_dag = blocking(LatticeClient.wait_dag)
    checkpoint = blocking(LatticeClient.checkpoint)
    stream_logs = blocking_stream(LatticeClient.stream_logs)
    logs = blocking(LatticeClient.logs)
    launch = _blocking_launch(LatticeClient.launch)
    run = blocking(LatticeClient.run)
    attach = _blocking_launch(LatticeClient.attach)

    @contextlib.contextmanager
    def session(
        self,
        spec: AllocationSpec | None = None,
        /,
        *,
        timeout: Duration | None = None,
        **fields: Any,
    ) -> Iterator[Allocation]:
        """Holds nodes throughout a `with` block, which begins once it has them."""
        session = finish(self._twin._open_session(spec, timeout, fields))
        try:
            yield session
        except BaseException:
            finish(self._twin._abandon_session(session))
            raise
        self.end_session(session)

    @contextlib.contextmanager
    def forward(
        self, job: Id, port: int | str, **options: Unpack[ForwardOptions]
    ) -> Iterator[Forward]:
        """Makes a job's port, given by number or name, a local one throughout a `with` block."""
        forwarding = finish(self._twin._forward(job, port, options))
        try:
            yield finish(forwarding.start())
        finally:
            finish(forwarding.close())
