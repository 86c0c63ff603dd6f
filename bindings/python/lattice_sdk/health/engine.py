"""The health engine."""

import getpass
import itertools
import os
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Self, TypeAlias, Unpack

from .._ffi import (
    CData,
    Handle,
    Struct,
    call_for,
    ffi,
    flags_to_c,
    from_c,
    lib,
    optional_to_c,
    to_c,
)
from ..errors import LatticeInvalidError, LatticeNotFoundError
from ..hostlist import Hosts, names_of
from ..table import Table
from ..units import Time
from ._arrays import Pairs, Texts, pairs_of, pairs_to_c, texts_of
from ._files import reading
from .event import Event, event_to_c, time_to_c
from .options import HealthOptions, options_from_c, options_to_c
from .policies import Pattern, Policies, Policy, policies_from_c, policies_to_c
from .results import (
    OWNERS,
    Breaker,
    Change,
    Decisions,
    Fault,
    Notice,
    Order,
    Owner,
    Standing,
    deadline_from_c,
)

Clock: TypeAlias = Callable[[], Time]


def _wall_clock() -> datetime:
    return datetime.now(UTC)


class HealthEngine(Handle):
    """Takes events about nodes, and says which to hold, empty, repair and return.

    `clock` gives the time of each call that has no `at`. After any calls, `step`.
    """

    def __init__(self, *, clock: Clock = _wall_clock, **options: Unpack[HealthOptions]) -> None:
        given = options_to_c(options)
        self._adopt(call_for("lattice_health *", lib.lattice_health_new, given.pointer), clock)

    @classmethod
    def restore(cls, saved: bytes, *, clock: Clock = _wall_clock) -> Self:
        """An engine that decides as the one that gave `save` would have."""
        data = ffi.from_buffer(saved)
        pointer = call_for("lattice_health *", lib.lattice_health_restore, data, len(data))
        engine = cls.__new__(cls)
        engine._adopt(pointer, clock)
        return engine

    def _adopt(self, pointer: CData, clock: Clock) -> None:
        super().__init__(pointer, lib.lattice_health_free)
        self._clock = clock
        # What a step had taken when Ctrl-C came is given by the next.
        self._changes: list[Change] = []
        self._notices: list[Notice] = []

    @property
    def options(self) -> HealthOptions:
        with self._use() as health:
            return options_from_c(lib.lattice_health_get_options(health))

    def configure(self, **changes: Unpack[HealthOptions]) -> None:
        """Changes these options, and keeps the others."""
        with self._use():
            given = options_to_c({**self.options, **changes})
            self._call(lib.lattice_health_set_options, given.pointer)

    # Policies

    @property
    def policies(self) -> Policies:
        with self._use() as health:
            return policies_from_c(lib.lattice_health_get_policies(health))

    def set_policies(
        self,
        policies: Iterable[Policy] = (),
        patterns: Iterable[Pattern] = (),
        *,
        opt_out_label: str | None = None,
    ) -> None:
        """Replaces them all, from the next event on. The first policy that matches decides."""
        given = policies_to_c(policies, patterns, opt_out_label)
        self._call(lib.lattice_health_set_policies, given.pointer)

    def load_policies(self, source: str | os.PathLike[str]) -> None:
        """The same from a policy file: its text, in YAML or JSON, or its Path."""
        if isinstance(source, str):
            if source.endswith((".yaml", ".yml", ".json")) and len(source.split()) == 1:
                raise LatticeInvalidError(
                    f"{source!r} is the name of a file, and not its text", "Give it as a Path."
                )
            name, text = "policies", to_c(source)
        else:
            with reading(source):
                name, text = os.fspath(source), Path(source).read_bytes()
        self._call(lib.lattice_health_load_policies, text, len(text), to_c(name))

    # Nodes

    def set_nodes(
        self,
        nodes: Hosts,
        *,
        remedies: Texts = (),
        rack: str | None = None,
        labels: Pairs = (),
        features: Texts = (),
        gpu_type: str | None = None,
        gpus: int = 0,
    ) -> None:
        """Adds them, idle and reachable, or describes them anew.

        `remedies` are those that you can carry out, such as "gpu-reset" and "reboot". No other is
        ever ordered.
        """
        remedies, features = texts_of(remedies, "remedies"), texts_of(features, "features")
        pairs = pairs_to_c(pairs_of(labels, "labels"))
        node = Struct(
            "lattice_health_node",
            rack=rack,
            labels=pairs,
            label_count=len(pairs),
            remedies=remedies,
            remedy_count=len(remedies),
            features=features,
            feature_count=len(features),
            gpu_type=gpu_type,
            gpu_count=gpus,
        )
        for name in names_of(nodes):
            node.set("name", name)
            self._call(lib.lattice_health_set_node, node.pointer)

    def remove_nodes(self, nodes: Hosts, *, at: Time | None = None) -> None:
        """Forgets them, and resolves their alerts. No change tells of that."""
        now = self._time(at)
        for name in names_of(nodes):
            self._call(lib.lattice_health_remove_node, to_c(name), now)

    def set_use(
        self,
        nodes: Hosts,
        *,
        busy: bool = False,
        unreachable: bool = False,
        attended: bool = False,
        boot_id: str | None = None,
        at: Time | None = None,
    ) -> None:
        """Replaces all three switches. A `boot_id` other than the last tells of a reboot."""
        use = flags_to_c(
            {
                lib.LATTICE_HEALTH_BUSY: busy,
                lib.LATTICE_HEALTH_UNREACHABLE: unreachable,
                lib.LATTICE_HEALTH_ATTENDED: attended,
            }
        )
        now, boot = self._time(at), optional_to_c(boot_id)
        with self._use() as health:
            for name in [*map(self._known, names_of(nodes))]:
                lib.lattice_health_set_use(health, name, use, boot, now)

    @property
    def nodes(self) -> list[str]:
        """Their names, sorted."""
        with self._use() as health:
            indices = range(lib.lattice_health_get_node_count(health))
            return sorted(from_c(lib.lattice_health_get_node_name(health, i)) for i in indices)

    def __contains__(self, node: str) -> bool:
        with self._use() as health:
            return bool(lib.lattice_health_get_standing(health, to_c(node)))

    # Evidence

    def add_event(self, event: Event, *, node: str | None = None, at: Time | None = None) -> None:
        """`node` outranks the event's own."""
        given = event_to_c(event)
        if node is not None:
            given.set("node", node)
        elif not event.node:
            raise LatticeInvalidError("the event names no node", "Give `node`.")
        self._call(lib.lattice_health_add_event, given.pointer, self._time(at))

    def add_attempt(
        self,
        job: int,
        nodes: Hosts,
        *,
        user: str,
        failed: bool,
        failed_node: str | None = None,
        array: int | None = None,
        at: Time | None = None,
    ) -> str | None:
        """Counts a run of a job. Gives the reason to hold the job, if it is to blame.

        Leave out runs that were cancelled, preempted or evicted, or ran out of time or memory. Of
        several nodes, only a `failed_node` is suspected.
        """
        names, now = names_of(nodes), self._time(at)
        attempt = Struct(
            "lattice_health_attempt",
            job=job,
            array=array,
            user=user,
            nodes=names,
            node_count=len(names),
            failed_node=failed_node,
            has_failed=flags_to_c({1: failed}),
        )
        with self._use():
            reason = self._call_for("char *", lib.lattice_health_add_attempt, attempt.pointer, now)
            return from_c(reason) or None

    # Decisions

    def step(self, at: Time | None = None) -> Decisions:
        """Does what is due, and gives all changes and notices since the last step."""
        now = self._time(at)
        with self._use() as health:
            self._call(lib.lattice_health_step, now)
            while lent := lib.lattice_health_next_change(health):
                self._changes.append(Change._from_c(lent))
            while lent := lib.lattice_health_next_notice(health):
                self._notices.append(Notice._from_c(lent))
            columns = ["time", "node", "kind", "severity", "resolved", "text"]
            taken = Decisions(Table(self._changes, Change), Table(self._notices, Notice, columns))
            self._changes, self._notices = [], []
        return taken

    @property
    def deadline(self) -> datetime | None:
        """When to step at the latest, which may be in the past."""
        with self._use() as health:
            return deadline_from_c(lib.lattice_health_get_deadline_ms(health))

    def order(self, node: str) -> Order | None:
        """None whenever the node is busy or attended."""
        with self._use() as health:
            lent = lib.lattice_health_get_order(health, self._known(node))
            return Order._from_c(node, lent) if lent else None

    def orders(self) -> Table[Order]:
        with self._use():
            rows = filter(None, map(self.order, self.nodes))
            return Table(rows, Order, ["node", "id", "kind", "remedy", "gpus", "reason"])

    def finish_order(
        self, order: Order, *, succeeded: bool, detail: str = "", at: Time | None = None
    ) -> None:
        """A stale or second answer is ignored. A reboot needs none, but a new `boot_id`."""
        outcome = bool(flags_to_c({1: succeeded})), to_c(detail), self._time(at)
        self._call(lib.lattice_health_finish_order, to_c(order.node), order.id, *outcome)

    # Standings, as of the last step

    def standing(self, node: str) -> Standing:
        with self._use() as health:
            return Standing._from_c(
                node, lib.lattice_health_get_standing(health, self._known(node))
            )

    def standings(self) -> Table[Standing]:
        with self._use():
            columns = ["node", "stage", "since", "fault_count", "reason", "advice"]
            return Table(map(self.standing, self.nodes), Standing, columns)

    def faults(self, node: str | None = None) -> Table[Fault]:
        """Of one node or of all; each node's oldest first."""
        columns = ["node", "id", "count", "response", "effect", "remedy", "event"]
        table: Table[Fault] = Table((), Fault, columns)
        with self._use() as health:
            for name in self.nodes if node is None else [node]:
                known = self._known(name)
                for index in itertools.count():
                    if not (lent := lib.lattice_health_get_fault(health, known, index)):
                        break
                    table.append(Fault._from_c(name, lent))
        return table

    # What an operator says. `fault` is an id, or None for all. `user` is by default the one who
    # runs this process.

    def acknowledge(
        self,
        node: str,
        note: str = "",
        *,
        fault: int | None = None,
        user: str | None = None,
        at: Time | None = None,
    ) -> None:
        """Clears the fault. With none left that holds, the node returns."""
        self._act(lib.LATTICE_HEALTH_ACKNOWLEDGE, node, fault, user, note, at)

    def retry(
        self, node: str, note: str = "", *, user: str | None = None, at: Time | None = None
    ) -> None:
        """Starts a waiting node's repair afresh. If no remedy applies, it is only verified."""
        self._act(lib.LATTICE_HEALTH_RETRY, node, None, user, note, at)

    def enforce(
        self,
        node: str,
        note: str = "",
        *,
        fault: int | None = None,
        user: str | None = None,
        at: Time | None = None,
    ) -> None:
        """Has the fault hold the node, whatever the breaker or a label."""
        self._act(lib.LATTICE_HEALTH_ENFORCE, node, fault, user, note, at)

    # The circuit breaker

    @property
    def breaker(self) -> Breaker:
        with self._use() as health:
            return Breaker._from_c(lib.lattice_health_get_breaker(health))

    def reset_breaker(self, *, user: str | None = None, at: Time | None = None) -> None:
        """What it withheld stays so, until it is reported again or enforced."""
        who = to_c(user or getpass.getuser())
        self._call(lib.lattice_health_reset_breaker, who, self._time(at))

    def request_hold(self, node: str, owner: Owner | str, *, at: Time | None = None) -> bool:
        """Whether another owner may hold the node. If so, it counts until `release_hold`."""
        arguments = to_c(node), OWNERS.to_c(owner), self._time(at)
        return bool(self._call_for("bool", lib.lattice_health_request_hold, *arguments))

    def release_hold(self, node: str, owner: Owner | str) -> None:
        with self._use() as health:
            lib.lattice_health_release_hold(health, self._known(node), OWNERS.to_c(owner))

    # Saving

    def save(self) -> bytes:
        """Everything but the changes and notices that `step` has not given."""
        return self._call_for_bytes(lib.lattice_health_save)

    def save_part(self, node: str | None = None) -> bytes:
        """One node's faults and repair, or the fleet's breaker."""
        return self._call_for_bytes(lib.lattice_health_save_part, optional_to_c(node))

    def restore_part(self, saved: bytes, node: str | None = None) -> None:
        """Puts that back, in an engine that has the nodes. Then set their use, and step."""
        data = ffi.from_buffer(saved)
        self._call(lib.lattice_health_restore_part, optional_to_c(node), data, len(data))

    def _time(self, at: Time | None) -> int:
        return time_to_c(self._clock() if at is None else at)

    def _known(self, node: str) -> CData:
        if node not in self:
            raise LatticeNotFoundError(f"there is no node {node!r}", "Add it with set_nodes().")
        return to_c(node)

    def _act(
        self, kind: int, node: str, fault: int | None, user: str | None, note: str, at: Time | None
    ) -> None:
        # To the library, 0 means all.
        if fault == 0:
            raise LatticeInvalidError("there is no fault 0", "Give an id from faults(), or None.")
        words = to_c(user or getpass.getuser()), optional_to_c(note or None)
        self._call(lib.lattice_health_act, to_c(node), kind, fault or 0, *words, self._time(at))
