"""Builds the commands that a State applies."""

import json
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Self

from .._ffi import Struct, call, ffi, flags_to_c, lib, take_bytes, to_c
from ..hostlist import Hosts, names_of
from ..units import Duration, Size, Time, to_bytes, to_epoch_milliseconds, to_seconds


class Command(bytes):
    """The bytes of one change. Its `time`, by default now, travels in it."""

    @classmethod
    def create_tenant(cls, name: str, *, max_nodes: int = 0) -> Self:
        """`max_nodes` is a hard quota, if not 0. The tenant "default" always exists."""
        return cls._build(lib.lattice_command_create_tenant, to_c(name), max_nodes)

    @classmethod
    def register_node(
        cls,
        name: str,
        *,
        cpus: int | None = None,
        memory: Size | None = None,
        gpus: int | None = None,
        gpu_type: str | None = None,
        features: Iterable[str] = (),
        topology_group: str | None = None,
        conformance_group: str | None = None,
    ) -> Self:
        """Adds a node, or replaces its description."""
        node = Struct(
            "lattice_scheduler_node",
            name=name,
            cpus=cpus,
            memory_bytes=None if memory is None else to_bytes(memory),
            gpu_count=gpus,
            gpu_type=gpu_type,
            features=features,
            topology_group=topology_group,
            conformance_group=conformance_group,
        )
        return cls._build(lib.lattice_command_register_node, node.pointer)

    @classmethod
    def submit(
        cls,
        user: str,
        command: Iterable[str] = (),
        *,
        name: str | None = None,
        tenant: str | None = None,
        project: str | None = None,
        vcluster: str | None = None,
        nodes: int | None = None,
        gpus_per_node: int | None = None,
        memory: Size | None = None,
        walltime: Duration | None = None,
        priority_class: int | None = None,
        array: str | None = None,
        hold: bool = False,
        require_conformance: bool = False,
        mail_type: str | None = None,
        mail_user: str | None = None,
        time: Time | None = None,
    ) -> Self:
        """Its result is the job's id. `user` is taken on trust. For more, see `from_json`."""
        spec = Struct(
            "lattice_job_spec",
            command=command,
            name=name,
            tenant=tenant,
            project=project,
            vcluster=vcluster,
            nodes=nodes,
            gpus_per_node=gpus_per_node,
            memory_bytes=None if memory is None else to_bytes(memory),
            walltime_seconds=None if walltime is None else to_seconds(walltime),
            priority_class=priority_class,
            task_group=array,
            mail_type=mail_type,
            mail_user=mail_user,
            flags=flags_to_c(
                {
                    lib.LATTICE_JOB_HOLD: hold,
                    lib.LATTICE_JOB_BEST_EFFORT: priority_class == 0,
                    lib.LATTICE_JOB_REQUIRE_CONFORMANCE: require_conformance,
                }
            ),
        )
        return cls._build(lib.lattice_command_submit, spec.pointer, to_c(user), _time(time))

    @classmethod
    def start(
        cls, job_id: int, nodes: Hosts, *, attempt: int = 1, time: Time | None = None
    ) -> Self:
        """`attempt` is one more than the job's last, so a stale or repeated start is refused."""
        names = [ffi.new("char[]", to_c(each)) for each in names_of(nodes)]
        array = ffi.new("char *[]", [*names, ffi.NULL])
        return cls._build(lib.lattice_command_start, job_id, attempt, array, _time(time))

    @classmethod
    def finish(
        cls, job_id: int, exit_code: int = 0, *, attempt: int = 1, time: Time | None = None
    ) -> Self:
        """Records that the attempt exited and left all of its nodes."""
        return cls._build(lib.lattice_command_finish, job_id, attempt, exit_code, _time(time))

    @classmethod
    def cancel(cls, job_id: int, user: str, *, time: Time | None = None) -> Self:
        """A running job stays so until its attempt finishes."""
        return cls._build(lib.lattice_command_cancel, job_id, to_c(user), _time(time))

    @classmethod
    def from_json(cls, command: Mapping[str, object] | str) -> Self:
        """Any command: the message `Command` of state.proto, as JSON, parsed or not."""
        text = command if isinstance(command, str) else json.dumps(dict(command))
        return cls._build(lib.lattice_command_from_json, to_c(text))

    @classmethod
    def _build(cls, function: Callable[..., int], *arguments: object) -> Self:
        command = ffi.new("lattice_command *")
        call(function, *arguments, command)
        return cls(take_bytes(command.data, command.size))


def _time(time: Time | None) -> int:
    return to_epoch_milliseconds(datetime.now(UTC) if time is None else time)


def command_to_c(command: bytes) -> Struct:
    data = ffi.from_buffer(command)
    return Struct("lattice_command", data=data, size=len(data))
