"""Finds the replicas that differ from the rest."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

from ._checks import CannotCheck

Ballot: TypeAlias = dict[str, dict[str, str]]
"""For each group that should hold the same values, the digest of each of a process's members."""


@dataclasses.dataclass(frozen=True)
class Dissent:
    """`culprit` is None if no version has more holders than every other."""

    culprit: str | None
    members: tuple[str, ...]
    majority: int

    def describe(self, noun: str) -> str:
        if self.culprit is not None:
            return f"the replica of {noun} {self.culprit} differs from {self.majority} that agree"
        if len(self.members) == 2:
            who = f"{noun}s {' and '.join(self.members)} differ, and with two"
        else:
            who = f"{len(self.members)} {noun}s differ, and with no majority"
        return f"the replicas of {who} the monitor cannot tell which is wrong"


class Vote:
    """A divergence is news once, and again only after it has healed."""

    def __init__(self) -> None:
        self._have_agreed: set[str] = set()
        self._tied: set[str] = set()
        self._outvoted: dict[str, set[str]] = {}

    def count(self, ballots: Iterable[Ballot]) -> list[Dissent]:
        groups: Ballot = {}
        for ballot in ballots:
            for group, digests in ballot.items():
                groups.setdefault(group, {}).update(digests)
        known = set().union(*self._outvoted.values())
        news = {
            dissent.culprit: dissent
            for group, digests in groups.items()
            if len(digests) > 1
            for dissent in self._count_group(group, digests)
            if dissent.culprit not in known
        }
        return list(news.values())

    def _count_group(self, group: str, digests: dict[str, str]) -> list[Dissent]:
        members = tuple(sorted(digests, key=int))
        outvoted = self._outvoted.setdefault(group, set())
        (winner, majority), *others = Counter(digests.values()).most_common(2)
        if majority > 1:
            self._have_agreed.add(group)
        elif group not in self._have_agreed:
            raise CannotCheck("no two replicas were alike at the first comparison")

        if not others or others[0][1] < majority:
            self._tied.discard(group)
            losers = [member for member in members if digests[member] != winner]
            outvoted.difference_update(members)
            outvoted.update(losers)
            return [Dissent(member, members, majority) for member in losers]
        unexplained = {digests[member] for member in members if member not in outvoted}
        if group in self._tied or len(unexplained) < 2:
            return []
        self._tied.add(group)
        return [Dissent(None, members, majority)]
