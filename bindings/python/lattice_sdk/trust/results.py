"""What the trust engine believes, orders and announces."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto

from .._enums import Codes
from .._ffi import CData, from_c
from ..probe.results import SIMULATED_MARK, Probe
from ..units import NEVER_MS, from_epoch_milliseconds, time_from_c


class TrustState(StrEnum):
    HEALTHY = auto()
    SUSPECT = auto()
    QUARANTINED = auto()
    DEEP_TEST = auto()
    CONDEMNED = auto()

    @property
    def in_service(self) -> bool:
        """Whether a GPU in this state may be given work."""
        return self in (TrustState.HEALTHY, TrustState.SUSPECT)


class GpuUse(StrEnum):
    """A BUSY one may witness, but takes part in no round. An UNREACHABLE one does neither."""

    IDLE = auto()
    BUSY = auto()
    UNREACHABLE = auto()


class Purpose(StrEnum):
    """Why a probe ran. Only SCHEDULED runs count towards the score."""

    SCHEDULED = auto()
    BURST = auto()
    DEEP_TEST = auto()
    FOLLOW_UP = auto()
    WITNESS = auto()


class EventKind(StrEnum):
    STATE = auto()
    STRIKE = auto()
    APPROVAL = auto()
    ALERT = auto()
    PATTERN = auto()
    ORDERS = auto()


class Vote(StrEnum):
    AGREED = auto()
    DISSENT = auto()
    INCONCLUSIVE = auto()


STATES = Codes(TrustState, "LATTICE_TRUST_")
USES = Codes(GpuUse, "LATTICE_GPU_")
PURPOSES = Codes(Purpose, "LATTICE_PURPOSE_")
EVENT_KINDS = Codes(EventKind, "LATTICE_TRUST_ON_")
VOTES = Codes(Vote, "LATTICE_VOTE_")


@dataclass(frozen=True)
class Belief:
    """`score` is the 95% lower bound of Beta(alpha, beta). A fault may date from `onset`."""

    gpu: str
    label: str
    node: str | None
    state: TrustState
    awaited_state: TrustState | None
    since: datetime
    reason: str
    score: float
    alpha: float
    beta: float
    strikes: int
    last_result: datetime | None
    onset: datetime | None
    onset_reason: str

    @property
    def is_simulated(self) -> bool:
        return self.label.endswith(SIMULATED_MARK)


@dataclass(frozen=True)
class UnitBelief:
    """A unit that has been wrong."""

    probe: Probe
    unit: int
    strikes: int
    last_strike: datetime
    score: float


@dataclass(frozen=True)
class Peer:
    """How often another GPU has voted with this one, and against it."""

    gpu: str
    label: str
    agreed: int
    disagreed: int


@dataclass(frozen=True)
class Order:
    """Runs that a GPU still owes. A `probe` of None is the vendor's diagnostic.

    A witness must use `seed`, and a burst should for every other run. None: use fresh ones.
    """

    gpu: str
    label: str
    purpose: Purpose
    probe: Probe | None
    runs: int
    seed: int | None
    id: int


@dataclass(frozen=True)
class Event:
    """`state` is the GPU's afterwards. A pattern has neither, and ORDERS has no text."""

    time: datetime
    kind: EventKind
    gpu: str | None
    label: str | None
    state: TrustState | None
    text: str


@dataclass(frozen=True)
class Round:
    vote: Vote
    dissenter: str | None


def belief_from_c(belief: CData) -> Belief:
    has_onset = belief.onset_ms != NEVER_MS
    return Belief(
        gpu=from_c(belief.uuid),
        label=from_c(belief.label),
        node=from_c(belief.node) or None,
        state=STATES.from_c(belief.state),
        awaited_state=STATES.from_c(belief.awaited_state) if belief.awaited_state else None,
        since=time_from_c(belief.since_ms),
        reason=from_c(belief.reason),
        score=belief.score,
        alpha=belief.alpha,
        beta=belief.beta,
        strikes=belief.strikes,
        last_result=from_epoch_milliseconds(belief.last_result_ms),
        onset=time_from_c(belief.onset_ms) if has_onset else None,
        onset_reason=from_c(belief.onset_reason) if has_onset else "",
    )
