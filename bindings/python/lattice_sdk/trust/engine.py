"""The trust engine."""

import getpass
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Self, TypeAlias, Unpack

from .._ffi import (
    CData,
    Handle,
    Struct,
    call_for,
    ffi,
    from_c,
    lib,
    optional_to_c,
    take_text,
    to_c,
)
from ..errors import LatticeInvalidError, LatticeNotFoundError, LatticeStateError
from ..probe.results import (
    OUTCOMES,
    PROBES,
    SIMULATED_MARK,
    Device,
    Outcome,
    Probe,
    ProbeResult,
    probe_to_c,
)
from ..table import Table
from ..units import NEVER_MS, Time, time_from_c, to_epoch_milliseconds
from ._gate import Gate, Gatekeeper
from .history import History, Recorder, Sample
from .options import TrustOptions, options_from_c, options_to_c
from .results import (
    EVENT_KINDS,
    PURPOSES,
    STATES,
    USES,
    VOTES,
    Belief,
    Event,
    EventKind,
    GpuUse,
    Order,
    Peer,
    Purpose,
    Round,
    UnitBelief,
    belief_from_c,
)

Gpu: TypeAlias = Device | str
"""A prober's device, or a UUID."""
Clock: TypeAlias = Callable[[], Time]

_LONGEST_LABEL_BYTES = 143


def _wall_clock() -> datetime:
    return datetime.now(UTC)


class TrustEngine(Handle):
    """Takes evidence about GPUs, and says what to believe of each and what to run on it next.

    `clock` gives the time of each call that has no `at`. With `keep_history` it remembers how each
    belief has moved.
    """

    def __init__(
        self,
        *,
        clock: Clock = _wall_clock,
        keep_history: bool = False,
        **options: Unpack[TrustOptions],
    ) -> None:
        given = options_to_c(options)
        pointer = call_for("lattice_trust *", lib.lattice_trust_new, given.pointer)
        self._adopt(pointer, clock, keep_history)

    @classmethod
    def restore(
        cls, saved: bytes, *, clock: Clock = _wall_clock, keep_history: bool = False
    ) -> Self:
        """An engine that decides as the one that gave `save` would have."""
        data = ffi.from_buffer(saved)
        pointer = call_for("lattice_trust *", lib.lattice_trust_restore, data, len(data))
        engine = cls.__new__(cls)
        engine._adopt(pointer, clock, keep_history)
        return engine

    def _adopt(self, pointer: CData, clock: Clock, keep_history: bool) -> None:
        super().__init__(pointer, lib.lattice_trust_free)
        self._clock = clock
        self._gatekeeper: Gatekeeper | None = None
        self._recorders: dict[int, Recorder] | None = (
            defaultdict(Recorder) if keep_history else None
        )
        self._events: list[Event] = []
        self._order_events: dict[int, Event] = {}

    @property
    def options(self) -> TrustOptions:
        with self._use() as trust:
            return options_from_c(lib.lattice_trust_get_options(trust))

    def configure(self, **changes: Unpack[TrustOptions]) -> None:
        """Changes these options, from the next evidence on."""
        with self._use():
            given = options_to_c({**self.options, **changes})
            self._call(lib.lattice_trust_set_options, given.pointer)

    def set_gate(self, gate: Gate | None) -> None:
        """`gate(node, uuid)` is asked before each automatic quarantine, and cannot call the engine.

        If it gives a reason or raises, the quarantine awaits approval. It is not saved.
        """
        keeper = None if gate is None else Gatekeeper(gate)
        with self._use() as trust:
            lib.lattice_trust_set_gate(trust, keeper.callback if keeper else ffi.NULL, ffi.NULL)
            self._gatekeeper = keeper

    # GPUs

    def set_gpu(
        self,
        gpu: Gpu,
        *,
        node: str | None,
        label: str | None = None,
        fingerprint: str | None = None,
        link_group: str | None = None,
        simulated: bool = False,
        at: Time | None = None,
    ) -> None:
        """Adds a GPU, or describes it anew, which keeps the belief about it.

        One with no `node` is outside the fleet. Only those with one `fingerprint` witness and vote
        together. A Device gives the last three itself.
        """
        if isinstance(gpu, Device):
            fingerprint, link_group = fingerprint or gpu.fingerprint, link_group or gpu.link_group
            simulated, gpu = simulated or gpu.is_simulated, gpu.uuid
        if simulated:
            name = (label or gpu).removesuffix(SIMULATED_MARK).encode(errors="replace")
            room = _LONGEST_LABEL_BYTES - len(SIMULATED_MARK)
            label = name[:room].decode(errors="ignore") + SIMULATED_MARK
        description = Struct(
            "lattice_trust_gpu",
            uuid=gpu,
            label=label,
            node=node,
            link_group=link_group,
            fingerprint=fingerprint,
        )
        now = self._time(at)
        number = self._call_for("lattice_gpu", lib.lattice_trust_set_gpu, description.pointer, now)
        self._record(now, number)

    def set_use(self, gpu: Gpu, use: GpuUse | str) -> None:
        with self._use() as trust:
            lib.lattice_trust_set_use(trust, self._number(gpu), USES.to_c(use))

    def __contains__(self, gpu: Gpu) -> bool:
        with self._use() as trust:
            return bool(lib.lattice_trust_find_gpu(trust, to_c(_uuid_of(gpu))))

    # Evidence

    def add_result(
        self,
        result: ProbeResult,
        purpose: Purpose | str = Purpose.SCHEDULED,
        *,
        at: Time | None = None,
    ) -> None:
        """Counts a prober's run. For one that was ordered, give the order's purpose."""
        self.add_outcome(
            result.device,
            result.probe,
            result.outcome,
            purpose,
            seed=result.seed,
            wrong_units=result.wrong_units,
            right_units=sum(each is Outcome.PASSED for each in result.units.values()),
            expected_units=result.expected_units,
            temperature_celsius=result.readings.temperature_celsius,
            at=at,
        )

    def add_outcome(
        self,
        gpu: Gpu,
        probe: Probe | str | None,
        outcome: Outcome | str,
        purpose: Purpose | str = Purpose.SCHEDULED,
        *,
        count: int = 1,
        seed: int | None = None,
        wrong_units: Iterable[int] = (),
        right_units: int = 0,
        expected_units: int | None = None,
        temperature_celsius: int | None = None,
        at: Time | None = None,
    ) -> None:
        """Counts `count` runs alike, which were made elsewhere.

        A mismatch is a strike once it has a witness: one of `right_units`, or another GPU's pass
        with its `seed`. In a deep test, a `probe` of None is the vendor's diagnostic.
        """
        wrong, now, number = list(wrong_units), self._time(at), self._number(gpu)
        if not all(0 <= unit < 2**32 for unit in wrong):
            raise LatticeInvalidError(f"{wrong} are no units", "They are numbered from 0.")
        result = Struct(
            "lattice_trust_result",
            gpu=number,
            probe=probe_to_c(probe),
            outcome=OUTCOMES.to_c(outcome),
            purpose=PURPOSES.to_c(purpose),
            time_ms=now,
            count=count,
            seed=seed,
            wrong_units=ffi.new("uint32_t[]", wrong),
            wrong_unit_count=len(wrong),
            right_unit_count=right_units,
            expected_unit_count=expected_units,
            temperature_celsius=temperature_celsius,
        )
        # To the library, 0 means 1.
        if count:
            self._call(lib.lattice_trust_add_result, result.pointer)
            self._record(now, number)

    def add_anomaly(self, gpu: Gpu, what: str, *, at: Time | None = None) -> None:
        """A monitor saw something odd in the GPU's real work. That alone never quarantines."""
        now, number = self._time(at), self._number(gpu)
        self._call(lib.lattice_trust_add_anomaly, number, to_c(what), now)
        self._record(now, number)

    def choose_triple(
        self, target: Gpu | None = None, *, at: Time | None = None
    ) -> tuple[str, ...]:
        """The UUIDs of three GPUs that should do the same work. A `target` is the first."""
        number, triple = 0 if target is None else self._number(target), ffi.new("lattice_triple *")
        self._call(lib.lattice_trust_choose_triple, number, self._time(at), triple)
        return tuple(self._names(each)[0] for each in triple.gpus)

    def add_round(
        self,
        digests: Mapping[str, str | None] | Mapping[Device, str | None],
        probe: Probe | str | None = None,
        *,
        untrusted: bool = False,
        at: Time | None = None,
    ) -> Round:
        """Counts a vote of three GPUs, each with its digest, or None if it gave no answer.

        `probe` is None for any other work. A round is `untrusted` if its author could rig it.
        """
        if len(digests) != 3:
            raise LatticeInvalidError(
                f"a round cannot have {len(digests)} GPUs", "Give the digests of three."
            )
        now, numbers = self._time(at), [self._number(gpu) for gpu in digests]
        texts = [ffi.new("char[]", to_c(digest or "")) for digest in digests.values()]
        given = Struct(
            "lattice_trust_round",
            triple=[numbers],
            probe=probe_to_c(probe),
            digests=texts,
            time_ms=now,
            is_untrusted=untrusted,
        )
        vote = ffi.new("lattice_vote *")
        dissenter = self._call_for("lattice_gpu", lib.lattice_trust_add_round, given.pointer, vote)
        self._record(now, *numbers)
        return Round(VOTES.from_c(vote[0]), self._names(dissenter)[0] if dissenter else None)

    # What an operator says. `user` is by default the one who runs this process.

    def quarantine(
        self,
        gpu: Gpu,
        reason: str,
        *,
        since: Time | None = None,
        spoilt_work: bool = True,
        user: str | None = None,
        at: Time | None = None,
    ) -> None:
        """Say `since` when the fault was there, or that it has not `spoilt_work`, if you know."""
        if since is None and spoilt_work:
            return self._act(lib.LATTICE_ACTION_QUARANTINE, gpu, reason, user, at)
        if since is not None and not spoilt_work:
            raise LatticeInvalidError("a fault that spoilt no work has no onset", "Give only one.")
        onset = NEVER_MS if since is None else self._time(since)
        now, number, who = self._time(at), self._number(gpu), to_c(user or getpass.getuser())
        self._call(lib.lattice_trust_quarantine_since, number, who, to_c(reason), onset, now)
        self._record(now, number)

    def reinstate(
        self, gpu: Gpu, reason: str = "", *, user: str | None = None, at: Time | None = None
    ) -> None:
        """Puts it back in service, with the prior belief and no strikes."""
        self._act(lib.LATTICE_ACTION_REINSTATE, gpu, reason, user, at)

    def approve(
        self, gpu: Gpu, reason: str = "", *, user: str | None = None, at: Time | None = None
    ) -> None:
        """Lets it go to its `awaited_state`."""
        self._act(lib.LATTICE_ACTION_APPROVE, gpu, reason, user, at)

    def reject(
        self, gpu: Gpu, reason: str = "", *, user: str | None = None, at: Time | None = None
    ) -> None:
        self._act(lib.LATTICE_ACTION_REJECT, gpu, reason, user, at)

    def deep_test(
        self, gpu: Gpu, reason: str = "", *, user: str | None = None, at: Time | None = None
    ) -> None:
        self._act(lib.LATTICE_ACTION_DEEP_TEST, gpu, reason, user, at)

    def condemn(
        self, gpu: Gpu, reason: str, *, user: str | None = None, at: Time | None = None
    ) -> None:
        self._act(lib.LATTICE_ACTION_CONDEMN, gpu, reason, user, at)

    @property
    def stopped_probes(self) -> list[Probe]:
        """Those whose verdicts are held back, by the cap or by a pattern."""
        with self._use() as trust:
            is_stopped = lib.lattice_trust_is_probe_stopped
            return [probe for probe in Probe if is_stopped(trust, PROBES.to_c(probe))]

    def resume_probe(self, probe: Probe | str, *, at: Time | None = None) -> None:
        """Lets it convict again, and forgets the strikes that were held back."""
        now = self._time(at)
        self._call(lib.lattice_trust_resume_probe, probe_to_c(probe), now)
        self._record(now)

    # Decisions

    def step(self, at: Time | None = None) -> Table[Event]:
        """Does what is due, and gives the events that this and any earlier call has raised."""
        now = self._time(at)
        with self._use():
            self._call(lib.lattice_trust_step, now)
            self._record(now)
            self._take_events()
            events = [*self._events, *self._order_events.values()]
            self._events.clear()
            self._order_events.clear()
        return Table(events, Event, ["time", "kind", "label", "state", "text"])

    @property
    def deadline(self) -> datetime | None:
        """When to step at the latest."""
        with self._use() as trust:
            deadline = lib.lattice_trust_get_deadline_ms(trust)
        return None if deadline == NEVER_MS else time_from_c(deadline)

    def orders(self, gpu: Gpu | None = None) -> Table[Order]:
        """The runs that one GPU owes, or that all do."""
        table: Table[Order] = Table((), Order, ["label", "purpose", "probe", "runs"])
        with self._use() as trust:
            orders = ffi.new("lattice_trust_order **")
            for number in self._all_numbers() if gpu is None else [self._number(gpu)]:
                names = self._names(number)
                for at in range(lib.lattice_trust_get_orders(trust, number, orders)):
                    each = orders[0][at]
                    purpose = PURPOSES.from_c(each.purpose)
                    probe = PROBES.from_c(each.probe) if each.probe else None
                    table.append(
                        Order(*names, purpose, probe, each.runs, each.seed or None, each.id)
                    )
        return table

    # Beliefs

    def belief(self, gpu: Gpu, *, at: Time | None = None) -> Belief:
        return self._belief(self._number(gpu), self._time(at))

    def beliefs(self, *, at: Time | None = None) -> Table[Belief]:
        """Of every GPU, in the order in which they were added."""
        now = self._time(at)
        rows = (self._belief(number, now) for number in self._all_numbers())
        return Table(rows, Belief, ["label", "state", "score", "strikes", "since", "reason"])

    def units(self, gpu: Gpu, *, at: Time | None = None) -> Table[UnitBelief]:
        """Those that have been wrong, the least trusted first."""
        now, units = self._time(at), ffi.new("lattice_unit_belief **")
        with self._use() as trust:
            count = lib.lattice_trust_get_units(trust, self._number(gpu), now, units)
            rows = (
                UnitBelief(
                    PROBES.from_c(each.probe),
                    each.unit,
                    each.strikes,
                    time_from_c(each.last_strike_ms),
                    each.score,
                )
                for each in (units[0][at] for at in range(count))
            )
            return Table(rows, UnitBelief)

    def peers(self, gpu: Gpu) -> Table[Peer]:
        lent = ffi.new("lattice_trust_peer **")
        with self._use() as trust:
            count = lib.lattice_trust_get_peers(trust, self._number(gpu), lent)
            peers = [
                (lent[0][i].gpu, lent[0][i].agreed, lent[0][i].disagreed) for i in range(count)
            ]
        rows = (Peer(*self._names(peer), agreed, against) for peer, agreed, against in peers)
        return Table(rows, Peer, ["label", "agreed", "disagreed"])

    def explain(self, gpu: Gpu | None = None, *, at: Time | None = None) -> str:
        """Tells how a GPU came to its state, or how the fleet stands."""
        number, now = 0 if gpu is None else self._number(gpu), self._time(at)
        return take_text(self._call_for("char *", lib.lattice_trust_dup_account, number, now))

    def history(self, gpu: Gpu, *, at: Time | None = None) -> History:
        """Its belief after each piece of evidence and each event, and now."""
        if self._recorders is None:
            raise LatticeStateError("no history is kept", "Make the engine with keep_history=True.")
        now = self._time(at)
        with self._use():
            number = self._number(gpu)
            samples, belief = self._recorders[number].samples(), self._belief(number, now)
            if not samples or samples[-1].time < time_from_c(now):
                samples.append(_sample(belief, now))
            return History(samples, belief, self.options)

    # Saving

    def save(self) -> bytes:
        """Everything but the history, and the events that `step` has not given."""
        return self._call_for_bytes(lib.lattice_trust_save)

    def save_part(self, gpu: Gpu | None = None) -> bytes:
        """What has been learnt of one GPU, or of the fleet: its caps and patterns."""
        return self._call_for_bytes(
            lib.lattice_trust_save_part, 0 if gpu is None else self._number(gpu)
        )

    def restore_part(self, saved: bytes, gpu: Gpu | None = None) -> None:
        """Puts that back, in any engine that has been given the GPUs."""
        number, data = 0 if gpu is None else self._number(gpu), ffi.from_buffer(saved)
        self._call(lib.lattice_trust_restore_part, number, data, len(data))

    @contextmanager
    def _use(self) -> Iterator[CData]:
        with super()._use() as trust:
            if self._gatekeeper and self._gatekeeper.is_asking:
                raise LatticeStateError("a gate cannot call its engine", "Ask before, or after.")
            yield trust
            if self._gatekeeper:
                self._gatekeeper.inbox.raise_failure()

    def _time(self, at: Time | None) -> int:
        time = self._clock() if at is None else at
        if (milliseconds := to_epoch_milliseconds(time)) < 0:
            raise LatticeInvalidError(f"{time} is before 1970", "Start the clock later.")
        return milliseconds

    def _number(self, gpu: Gpu) -> int:
        with self._use() as trust:
            if number := lib.lattice_trust_find_gpu(trust, to_c(_uuid_of(gpu))):
                return int(number)
        raise LatticeNotFoundError(
            f"there is no GPU {_uuid_of(gpu)!r}",
            "Give its UUID, and not its label. A new one is added with set_gpu().",
        )

    def _all_numbers(self) -> range:
        with self._use() as trust:
            return range(1, lib.lattice_trust_get_gpu_count(trust) + 1)

    def _names(self, number: int) -> tuple[str, str]:
        with self._use() as trust:
            belief = lib.lattice_trust_get_belief(trust, number, 0)
            return from_c(belief.uuid), from_c(belief.label)

    def _belief(self, number: int, now: int) -> Belief:
        with self._use() as trust:
            return belief_from_c(lib.lattice_trust_get_belief(trust, number, now))

    def _act(self, action: int, gpu: Gpu, reason: str, user: str | None, at: Time | None) -> None:
        now, number, who = self._time(at), self._number(gpu), to_c(user or getpass.getuser())
        self._call(lib.lattice_trust_act, number, action, who, optional_to_c(reason or None), now)
        self._record(now, number)

    def _record(self, now: int, *numbers: int) -> None:
        if self._recorders is None:
            return
        with self._use():
            sampled = self._take_events()
            for number in set(numbers) - sampled:
                self._recorders[number].add(_sample(self._belief(number, now), now))

    def _take_events(self) -> set[int]:
        """Moves them out of the library. Returns the GPUs whose history has gained one."""
        sampled = set()
        with self._use() as trust:
            while lent := lib.lattice_trust_next_event(trust):
                number, now, text = lent.gpu, lent.time_ms, from_c(lent.text)
                kind = EVENT_KINDS.from_c(lent.kind)
                state = STATES.from_c(lent.state) if number else None
                uuid, label = self._names(number) if number else (None, None)
                event = Event(time_from_c(now), kind, uuid, label, state, text)
                if kind is EventKind.ORDERS:
                    self._order_events[number] = event
                    continue
                self._events.append(event)
                if state and self._recorders is not None:
                    belief = self._belief(number, now)
                    sample = Sample(event.time, state, belief.score, belief.strikes, kind, text)
                    self._recorders[number].add(sample)
                    sampled.add(number)
        return sampled


def _uuid_of(gpu: Gpu) -> str:
    return gpu.uuid if isinstance(gpu, Device) else gpu


def _sample(belief: Belief, now: int) -> Sample:
    return Sample(time_from_c(now), belief.state, belief.score, belief.strikes, None, "")
