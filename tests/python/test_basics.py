import copy
import pickle
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy
import pandas
import pytest
from lattice_sdk import units
from lattice_sdk._ffi import Handle, Struct, call_for, ffi, from_c, lib
from lattice_sdk.errors import LatticeInvalidError, LatticeStateError, error_for
from lattice_sdk.ledger import verify_ledger
from lattice_sdk.state import State
from lattice_sdk.table import Table
from lattice_sdk.trust import TrustEngine


@pytest.mark.parametrize("duration", ["90s", "1.5m", "00:01:30", timedelta(seconds=90), 90, 90.0])
def test_a_duration_is_text_a_timedelta_or_seconds(duration):
    assert units.to_milliseconds(duration) == 90_000


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_a_duration_of_numpy_keeps_its_unit(unit):
    assert units.to_milliseconds(numpy.timedelta64(90, "s").astype(f"m8[{unit}]")) == 90_000
    with pytest.raises(LatticeInvalidError):
        units.to_milliseconds(numpy.timedelta64("NaT", unit))


def test_a_time_without_a_zone_is_local_in_pandas_too(monkeypatch):
    times = "2026-03-01T14:30", datetime(2026, 3, 1, 14, 30), pandas.Timestamp("2026-03-01T14:30")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-2")
        time.tzset()
        read = {units.from_epoch_milliseconds(units.to_epoch_milliseconds(each)) for each in times}
    time.tzset()
    assert read == {datetime(2026, 3, 1, 12, 30, tzinfo=UTC)}


def test_none_is_never_passed_for_text_that_the_library_needs():
    for mistake in (
        lambda: TrustEngine().belief(None),
        lambda: State().node_owner(None),
        lambda: verify_ledger(None),
    ):
        with pytest.raises(TypeError, match="text is needed"):
            mistake()


def test_a_short_duration_never_becomes_no_limit():
    assert units.to_seconds(timedelta(microseconds=1)) == 1


@pytest.mark.parametrize("duration", ["90", "soon", "1s\0", -1, float("nan"), timedelta(days=-1)])
def test_a_bad_duration_is_a_value_error_with_a_hint(duration):
    with pytest.raises(ValueError, match="\nHint: "):
        units.to_milliseconds(duration)


def test_a_time_with_a_zone_is_read_in_that_zone():
    read = units.to_epoch_milliseconds("2026-03-01T14:30+02:00")
    assert units.from_epoch_milliseconds(read) == datetime(2026, 3, 1, 12, 30, tzinfo=UTC)


@pytest.mark.parametrize("status", ["invalid", "not_found", "timeout", "denied", "system"])
def test_an_error_crosses_processes_whole(status):
    error = error_for(status, "what", "how")
    twin = pickle.loads(pickle.dumps(error))
    assert (type(twin), twin.status, str(twin)) == (type(error), status, "what\nHint: how")


def test_a_struct_names_the_member_that_does_not_fit():
    spec = Struct("lattice_job_spec", name="é", command=["a", "b"], nodes=None)
    assert (from_c(spec.pointer.name), from_c(spec.pointer.command[1])) == ("é", "b")
    assert spec.pointer.size == ffi.sizeof("lattice_job_spec")
    with pytest.raises(LatticeInvalidError, match="nodes is out of range: -1"):
        Struct("lattice_job_spec", nodes=-1)


def test_a_handle_is_freed_once_and_never_used_afterwards():
    freed = []
    pointer = call_for("lattice_trust *", lib.lattice_trust_new, ffi.NULL)
    with Handle(pointer, lambda each: freed.append(lib.lattice_trust_free(each))) as handle:
        with pytest.raises(TypeError):
            copy.copy(handle)
        with handle._use(), pytest.raises(LatticeStateError, match="in use"):
            handle.close()
    with pytest.raises(LatticeStateError, match="closed"), handle._use():
        pass
    del handle
    assert len(freed) == 1


@dataclass
class Row:
    name: str
    score: float


def test_a_table_keeps_text_as_text_and_counts_what_it_leaves_out():
    table = Table([Row("<b>\x1b[2J", 0.5)] * 40)
    assert "<b>" not in table._repr_html_() and "\x1b" not in repr(table)
    assert repr(table).endswith("(30 of 40 rows)")
    assert table.to_pandas().score.sum() == 20


def test_a_slice_of_a_table_is_a_table_with_the_same_columns():
    table = Table([Row(f"n{i}", i) for i in range(40)], Row, ["name"])
    assert repr(table[-2:]) == "name\nn38\nn39\n(2 rows)"
    assert table[-1] == Row("n39", 39)


def test_a_notebook_gets_text_on_the_left_and_a_count_only_of_what_it_cannot_see():
    table = Table([Row("a", 0.5)] * 40)
    assert '<td style="text-align:left">a</td><td>0.5</td>' in table._repr_html_()
    assert "30 of 40 rows" in table._repr_html_() and "rows" not in table[:30]._repr_html_()


def test_an_empty_table_keeps_its_columns():
    assert list(Table([], Row).to_pandas()) == ["name", "score"]


def test_a_job_imports_the_package(one):
    assert one.output_of("/usr/bin/python3 -c 'import lattice_sdk.units; print(1)'") == "1\n"
