"""Long lists of jobs, which stay in the library until they are asked for."""

import abc
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, overload

from .._ffi import CData, ffi, from_c, lib
from .._optional import require
from ..table import Table
from .records import ReplayedJob, TraceJob

if TYPE_CHECKING:
    import pandas

Row = TypeVar("Row")
_ROWS_SHOWN = 10


@dataclass(frozen=True)
class _Kind:
    """How a member of a struct is read: from one row, and from a NumPy array of all."""

    one: Callable[[Any], object]
    many: Callable[[Any], Any]


def _numpy() -> Any:
    return require("numpy", "A DataFrame or a plot")


def _texts(addresses: Any) -> list[str | None]:
    pointers = ffi.from_buffer("char *[]", _numpy().ascontiguousarray(addresses))
    return [from_c(pointer) or None for pointer in pointers]


def _words(addresses: Any) -> Any:
    distinct, places = _numpy().unique(addresses, return_inverse=True)
    return _numpy().array(_texts(distinct), dtype=object)[places]


def _spans(milliseconds: Any) -> Any:
    spans = _waits(milliseconds)
    spans[milliseconds == 0] = "NaT"
    return spans


def _waits(milliseconds: Any) -> Any:
    return milliseconds.astype("timedelta64[ms]")


def _flag(bit: int, *, is_set: bool = True) -> _Kind:
    return _Kind(lambda flags: bool(flags & bit) == is_set, lambda f: (f & bit != 0) == is_set)


# Unsigned columns would wrap round when one is taken from another.
_WHOLE = _Kind(int, lambda numbers: numbers.astype("int64"))
_PLAIN = _Kind(lambda value: value, lambda values: values.copy())
_TEXT = _Kind(from_c, _texts)
_WORD = _Kind(lambda text: from_c(text) or None, _words)
_TIME = _Kind(lambda ms: ms / 1000, lambda ms: ms / 1000)
_WAIT = _Kind(lambda ms: timedelta(milliseconds=ms), _waits)
_SPAN = _Kind(lambda ms: timedelta(milliseconds=ms) if ms else None, _spans)


class Rows(Sequence[Row]):
    """A sequence of dataclasses that makes each on demand, and a DataFrame without making any."""

    _ctype: ClassVar[str]
    _members: ClassVar[dict[str, tuple[str, _Kind]]]
    _shown: ClassVar[Sequence[str]]
    _row_type: type[Row]

    def __init__(self, use: Callable[[], AbstractContextManager[CData]]) -> None:
        self._use = use

    def __len__(self) -> int:
        with self._use() as owner:
            return self._count(owner)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> Table[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | Table[Row]:
        with self._use() as owner:
            places = range(self._count(owner))[index]
            if isinstance(places, int):
                return self._row(owner, places)
            return Table((self._row(owner, i) for i in places), self._row_type)

    def __iter__(self) -> Iterator[Row]:
        for first in range(0, len(self), 256):
            yield from self[first : first + 256]

    def to_pandas(self) -> "pandas.DataFrame":
        pandas_module = require("pandas", "A DataFrame")
        frame: pandas.DataFrame = pandas_module.DataFrame(self.to_numpy(), copy=False)
        return frame

    def to_numpy(self, *fields: str) -> dict[str, Any]:
        """An array for each of these fields, or for all."""
        numpy = _numpy()
        wanted = {name: self._members[name] for name in fields or self._members}
        with self._use() as owner:
            rows = numpy.frombuffer(self._bytes(owner), _layout(self._ctype))
            columns = {name: kind.many(rows[member]) for name, (member, kind) in wanted.items()}
        return {
            name: numpy.array(column, dtype=object) if isinstance(column, list) else column
            for name, column in columns.items()
        }

    def __repr__(self) -> str:
        return repr(self._head())

    def _repr_html_(self) -> str:
        return self._head()._repr_html_()

    def _head(self) -> Table[Row]:
        head = _Head(self[:_ROWS_SHOWN], self._row_type, self._shown)
        head.whole = len(self)
        return head

    def _row(self, owner: CData, index: int) -> Row:
        struct = self._struct(owner, index)
        members = self._members.items()
        return self._row_type(**{name: k.one(getattr(struct, m)) for name, (m, k) in members})

    @abc.abstractmethod
    def _count(self, owner: CData) -> int: ...

    @abc.abstractmethod
    def _struct(self, owner: CData, index: int) -> CData: ...

    @abc.abstractmethod
    def _bytes(self, owner: CData) -> Any:
        """All the structs, end to end."""


class _Head(Table[Row]):
    whole = 0

    def _whole(self) -> int:
        return self.whole


class TraceJobs(Rows[TraceJob]):
    _ctype = "lattice_trace_job"
    _row_type = TraceJob
    _shown = ("id", "submit_time", "run_time", "time_limit", "nodes", "tenant", "user")
    _members = {
        "id": ("id", _TEXT),
        "submit_time": ("submit_time_ms", _TIME),
        "run_time": ("run_ms", _SPAN),
        "time_limit": ("time_limit_ms", _SPAN),
        "nodes": ("nodes", _WHOLE),
        "tenant": ("tenant", _WORD),
        "user": ("user", _WORD),
        "vcluster": ("vcluster", _WORD),
        "priority_class": ("priority_class", _WHOLE),
        "checkpoint_time": ("checkpoint_ms", _SPAN),
        "cpus": ("cpus", _WHOLE),
        "gpus": ("gpus", _WHOLE),
        "gpu_type": ("gpu_type", _WORD),
        "memory": ("memory_bytes", _WHOLE),
        "shared": ("flags", _flag(lib.LATTICE_TRACE_JOB_SHARED)),
        "exclusive": ("flags", _flag(lib.LATTICE_TRACE_JOB_EXCLUSIVE)),
        "preemptible": ("flags", _flag(lib.LATTICE_TRACE_JOB_NO_PREEMPT, is_set=False)),
    }

    def _count(self, owner: CData) -> int:
        return int(lib.lattice_trace_count_jobs(owner))

    def _struct(self, owner: CData, index: int) -> CData:
        return lib.lattice_trace_get_job(owner, index)

    def _bytes(self, owner: CData) -> Any:
        rows, get = ffi.new("lattice_trace_job[]", self._count(owner)), lib.lattice_trace_get_job
        for index in range(len(rows)):
            rows[index] = get(owner, index)[0]
        return ffi.buffer(rows)


class ReplayedJobs(Rows[ReplayedJob]):
    _ctype = "lattice_replay_job"
    _row_type = ReplayedJob
    _shown = ("id", "tenant", "submit_time", "wait", "run_time", "bounded_slowdown", "nodes")
    _members = {
        "id": ("id", _TEXT),
        "tenant": ("tenant", _WORD),
        "submit_time": ("submit_time_ms", _TIME),
        "start_time": ("start_time_ms", _TIME),
        "end_time": ("end_time_ms", _TIME),
        "wait": ("wait_ms", _WAIT),
        "run_time": ("run_ms", _WAIT),
        "bounded_slowdown": ("bounded_slowdown", _PLAIN),
        "nodes": ("nodes", _WHOLE),
        "priority_class": ("priority_class", _WHOLE),
        "requeues": ("requeues", _WHOLE),
        "is_backfilled": ("is_backfilled", _PLAIN),
        "trace_index": ("trace_index", _WHOLE),
    }

    def _count(self, owner: CData) -> int:
        return len(lent(self._ctype, lib.lattice_replay_get_jobs, owner))

    def _struct(self, owner: CData, index: int) -> CData:
        return lent(self._ctype, lib.lattice_replay_get_jobs, owner)[index]

    def _bytes(self, owner: CData) -> Any:
        return ffi.buffer(lent(self._ctype, lib.lattice_replay_get_jobs, owner))


def lent(ctype: str, function: Callable[..., int], replay: CData) -> CData:
    """The array that one of lattice_replay_get_*() lends."""
    items = ffi.new(f"{ctype} **")
    count = function(replay, items)
    return items[0][0:count] if count else ffi.new(f"{ctype}[]", 0)


def _layout(ctype: str) -> Any:
    def format_of(member: Any) -> str:
        return {"double": "f8", "_Bool": "?"}.get(member.cname, f"u{ffi.sizeof(member)}")

    fields = dict(ffi.typeof(ctype).fields)
    return _numpy().dtype(
        {
            "names": list(fields),
            "formats": [format_of(field.type) for field in fields.values()],
            "offsets": [field.offset for field in fields.values()],
            "itemsize": ffi.sizeof(ctype),
        }
    )
