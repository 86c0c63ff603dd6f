"""The parts of a cluster, as a scheduler or a trace is told of them."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

from .._enums import Codes
from .._ffi import Struct, flags_to_c, lib
from ..cost.weights import Profile, WeightsLike, to_weights
from ..hostlist import Hosts, names_of
from ..units import Size, to_bytes


class Policy(enum.StrEnum):
    BACKFILL = enum.auto()
    BIN_PACK = enum.auto()
    FIFO = enum.auto()
    RESERVATION = enum.auto()
    EASY = enum.auto()


class Availability(enum.StrEnum):
    AVAILABLE = enum.auto()
    RELEASING = enum.auto()
    """Not yet, but at any moment: reservations count on it."""
    UNAVAILABLE = enum.auto()


POLICIES = Codes(Policy, "LATTICE_POLICY_")
AVAILABILITIES = Codes(Availability, "LATTICE_")


@dataclass(frozen=True)
class Nodes:
    """One node, or several that are alike."""

    names: Hosts
    _: KW_ONLY
    cpus: int = 0
    memory: Size = 0
    gpus: int = 0
    gpu_type: str | None = None
    features: Sequence[str] = ()
    group: str | None = None
    """Their topology group."""
    conformance_group: str | None = None
    drifted: bool = False
    """They are not set up as they should be, and are used last."""
    home: str | None = None
    """The vCluster that lends them."""
    power_watts: int = 0
    unified_memory: bool = False
    cxl_memory: Size = 0
    """Beside `memory`, for the jobs that allow it."""
    scratch: Size = 0

    def _structs(self) -> Iterator[Struct]:
        memory_bytes = to_bytes(self.memory)
        flags = {
            lib.LATTICE_SCHEDULER_NODE_DRIFTED: self.drifted,
            lib.LATTICE_SCHEDULER_NODE_UNIFIED_MEMORY: self.unified_memory,
        }
        for name in names_of(self.names):
            yield Struct(
                "lattice_scheduler_node",
                name=name,
                cpus=self.cpus,
                memory_bytes=memory_bytes,
                gpu_count=self.gpus,
                gpu_type=self.gpu_type,
                features=self.features or None,
                topology_group=self.group,
                conformance_group=self.conformance_group,
                home=self.home,
                power_watts=self.power_watts,
                flags=flags_to_c(flags),
                cxl_memory_bytes=to_bytes(self.cxl_memory),
                scratch_bytes=to_bytes(self.scratch),
            )


@dataclass(frozen=True)
class VCluster:
    """With no name, the vCluster of the jobs that name none."""

    name: str | None = None
    _: KW_ONLY
    policy: Policy | str = Policy.BACKFILL
    weights: WeightsLike = Profile.HPC_BATCH
    shared: bool = False
    """Its jobs share nodes, by GPU, CPU and memory."""
    lend: bool = True
    borrow: bool = True
    preempt: bool = True
    """If not, its jobs are preempted only to reclaim borrowed nodes."""

    def _struct(self) -> Struct:
        refusals = {
            lib.LATTICE_VCLUSTER_NO_LEND: self.lend,
            lib.LATTICE_VCLUSTER_NO_BORROW: self.borrow,
            lib.LATTICE_VCLUSTER_NO_PREEMPT: self.preempt,
        }
        return Struct(
            "lattice_scheduler_vcluster",
            name=self.name,
            policy=POLICIES.to_c(self.policy),
            weights=to_weights(self.weights)._to_c(),
            flags=flags_to_c({lib.LATTICE_VCLUSTER_SHARED: self.shared}, unless=refusals),
        )


@dataclass(frozen=True)
class Tenant:
    """With no name, the tenant of the jobs that name none. In a limit, 0 means none."""

    name: str | None = None
    _: KW_ONLY
    target_share: float = 0.0
    """The part of the cluster that it is due."""
    burst: float = 0.0
    """It may hold this many times its share of the nodes."""
    budget_used: float = 0.0
    max_nodes: int = 0
    max_running_jobs: int = 0
    user_max_running_jobs: int = 0
    user_max_gpus: int = 0

    def _struct(self) -> Struct:
        return Struct("lattice_scheduler_tenant", **vars(self))
