import pytest
from lattice_sdk import LatticeInvalidError
from lattice_sdk.scaler import Action, Alert, Scaler


def test_a_scaler_grows_after_its_window_and_never_without_a_value():
    scaler = Scaler(target=100, max_nodes=3, up_window="1m")
    assert [scaler.evaluate(now, 150, 1).action for now in (0, 60)] == [Action.KEEP, Action.GROW]
    blind = [scaler.evaluate(now, None, 2, changed=60) for now in (120, 180, 240)]
    assert [(each.wanted_nodes, each.alert) for each in blind] == [
        (2, None),
        (2, None),
        (2, Alert.NO_METRIC),
    ]


def test_a_window_of_0_is_none():
    assert Scaler(target=1, max_nodes=2, up_window=0).evaluate(0, 2, 1).wanted_nodes == 2


def test_bounds_are_checked():
    with pytest.raises(LatticeInvalidError, match="max_nodes"):
        Scaler(target=1, min_nodes=3, max_nodes=2)
