"""What a job asks of the scheduler."""

import enum
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from .._ffi import Struct, flags_to_c, lib, parse_enum
from ..errors import LatticeInvalidError
from ..hostlist import Hosts, names_of
from ..units import Duration, Size, optional_milliseconds, to_bytes
from ._clock import Moment, moment_to_c

_OWN_FACTORS = lib.LATTICE_FACTOR_COUNT - lib.LATTICE_FACTOR_OWN


class Spread(enum.StrEnum):
    """Over how many topology groups a job may lie."""

    FEWEST = enum.auto()
    """As few as the free nodes allow."""
    TIGHT = enum.auto()
    """It waits for the fewest that could ever hold it."""
    ANY = enum.auto()


_SPREAD_FLAGS = {
    Spread.FEWEST: 0,
    Spread.TIGHT: lib.LATTICE_SCHEDULER_JOB_TIGHT,
    Spread.ANY: lib.LATTICE_SCHEDULER_JOB_ANY_GROUPS,
}


@dataclass(frozen=True)
class Job:
    """`cpus`, `gpus`, `memory` and `scratch` are for each node.

    Equal scores go by submit time, then id.
    """

    id: int
    _: KW_ONLY
    nodes: int = 1
    max_nodes: int | None = None
    """Up to this many, if they are free when it starts."""
    time_limit: Duration | None = None
    submit_time: Moment = 0
    begin_time: Moment = 0
    tenant: str | None = None
    user: str | None = None
    vcluster: str | None = None
    booking: str | None = None
    cpus: int = 0
    gpus: int = 0
    gpu_type: str | None = None
    memory: Size = 0
    scratch: Size = 0
    features: Sequence[str] = ()
    """A node needs each; "a|b" is met by either."""
    required_nodes: Hosts = ()
    excluded_nodes: Hosts = ()
    avoided_nodes: Hosts = ()
    """It takes none of these unless it must, and then the last ones first."""
    require_conformance: bool = False
    """It waits for nodes of one conformance group, none of which has drifted."""
    topology: Spread | str = Spread.FEWEST
    exclusive: bool = False
    priority_class: int = 0
    nice: int = 0
    held: bool = False
    preemptible: bool = True
    checkpoint_time: Duration | None = None
    checkpoints: bool = True
    """If not, its checkpoint factor is 0."""
    fragile: bool = False
    """From class 7 on, it is not preemptible."""
    service: bool = False
    """If its vCluster has home nodes, no job preempts it for its class."""
    elastic: bool = False
    """It starts on `nodes`, none of them borrowed. See `Scheduler.set_wanted_nodes`."""
    require_unified_memory: bool = False
    allow_cxl_memory: bool = False
    input_size: Size = 0
    hot_input_size: Size = 0
    storage_bandwidth: Size = 0
    """The bytes a second that it reads and writes."""
    own_factors: Sequence[float] = ()
    """From 0 to 1 each, for the weights own_1 to own_7."""

    def _struct(self) -> Struct:
        if len(self.own_factors) > _OWN_FACTORS:
            raise LatticeInvalidError(
                f"job {self.id} has {len(self.own_factors)} factors of its own",
                f"Give at most {_OWN_FACTORS}.",
            )
        flags = {
            lib.LATTICE_SCHEDULER_JOB_HELD: self.held,
            lib.LATTICE_SCHEDULER_JOB_EXCLUSIVE: self.exclusive,
            lib.LATTICE_SCHEDULER_JOB_CONFORMING: self.require_conformance,
            lib.LATTICE_SCHEDULER_JOB_NO_CHECKPOINT: not self.checkpoints,
            lib.LATTICE_SCHEDULER_JOB_FRAGILE: self.fragile,
            lib.LATTICE_SCHEDULER_JOB_SERVICE: self.service,
            lib.LATTICE_SCHEDULER_JOB_ELASTIC: self.elastic,
            lib.LATTICE_SCHEDULER_JOB_UNIFIED_MEMORY: self.require_unified_memory,
            lib.LATTICE_SCHEDULER_JOB_CXL_MEMORY: self.allow_cxl_memory,
            _SPREAD_FLAGS[parse_enum(Spread, self.topology)]: True,
        }
        return Struct(
            "lattice_scheduler_job",
            id=self.id,
            min_nodes=node_count_to_c(self.nodes),
            max_nodes=self.max_nodes,
            time_limit_ms=optional_milliseconds(self.time_limit),
            submit_time_ms=moment_to_c(self.submit_time),
            begin_time_ms=moment_to_c(self.begin_time),
            tenant=self.tenant,
            user=self.user,
            vcluster=self.vcluster,
            booking=self.booking,
            cpus=self.cpus,
            gpus=self.gpus,
            gpu_type=self.gpu_type,
            memory_bytes=to_bytes(self.memory),
            scratch_bytes=to_bytes(self.scratch),
            features=self.features or None,
            required_nodes=names_of(self.required_nodes) or None,
            excluded_nodes=names_of(self.excluded_nodes) or None,
            avoided_nodes=names_of(self.avoided_nodes) or None,
            priority_class=self.priority_class,
            nice=self.nice,
            checkpoint_ms=optional_milliseconds(self.checkpoint_time),
            input_bytes=to_bytes(self.input_size),
            hot_input_bytes=to_bytes(self.hot_input_size),
            storage_bandwidth=to_bytes(self.storage_bandwidth),
            own_factors=list(self.own_factors),
            flags=flags_to_c(
                flags, unless={lib.LATTICE_SCHEDULER_JOB_NO_PREEMPT: self.preemptible}
            ),
        )


def node_count_to_c(nodes: int) -> int:
    """To the library, 0 means 1."""
    if nodes == 0:
        raise LatticeInvalidError("a job asks for 0 nodes", "Give 1 or more.")
    return nodes
