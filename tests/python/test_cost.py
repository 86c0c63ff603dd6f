"""Scoring, of numbers and of arrays."""

import dataclasses
import math
import sys
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from lattice_sdk import LatticeInvalidError, cost
from lattice_sdk.cost import Weights
from leaks import assert_no_leak
from pytest import approx


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (cost.priority, [7], 0.7),
        (cost.wait, [3, 1], math.log(4)),
        (cost.fair_share, [0.4, 0.1], 0.75),
        (cost.topology, [1, 4], 0.75),
        (cost.data, [1, 4], 0.25),
        (cost.backlog, [10, 40], 0.25),
        (cost.energy, [0.3], 0.7),
        (cost.checkpoint, [180], 0.25),
        (cost.conformance, [6, 8], 0.75),
        (cost.budget_penalty, [0.9], 0.55),
    ],
)
def test_a_factor_gives_a_number_for_numbers_and_an_array_for_arrays(function, arguments, expected):
    assert type(function(*arguments)) is float
    assert function(*arguments) == approx(expected)
    first, *rest = arguments
    assert function([first, math.nan], *rest) == approx([expected, math.nan], nan_ok=True)


@pytest.mark.parametrize(
    "hour",
    [
        "1h",
        3600,
        timedelta(hours=1),
        np.timedelta64(60, "m"),
        np.float32(3600),
        [timedelta(hours=1)],
        np.array([3600_000], "timedelta64[ms]"),
        pd.Series(pd.to_timedelta(["1h"])),
        pd.Series([3600], dtype="Int64"),
    ],
)
def test_a_duration_comes_in_any_form(hour):
    assert np.ravel(cost.wait(hour)) == approx([math.log(2)])


def test_a_size_may_be_text():
    assert cost.data("1G", "4G") == 0.25


def test_what_is_missing_stays_missing():
    gaps = [
        pd.Series(pd.to_timedelta([0, None])),
        pd.Series([0, None], dtype="Int64"),
        np.ma.masked_equal([0, 5], 5),
    ]
    for waits in gaps:
        assert list(cost.wait(waits)) == approx([0, math.nan], nan_ok=True)


def test_arrays_broadcast_and_agree_with_the_formula():
    random = np.random.default_rng(1)
    wait, share = random.random((50, 2))[::-1, :1], random.random(7).astype(">f4")
    budget, nice = random.random((50, 7)).T.copy().T * 1.2, np.arange(7)
    weights = Weights(wait=0.2, fair_share=0.5, own_7=2)
    inputs = {"wait": wait, "fair_share": share, "own_7": True, "budget_used": budget, "nice": nice}

    penalty = np.where(budget > 1, 0.01, np.interp(budget, [0.8, 1], [1, 0.1]))
    expected = (0.2 * wait + 0.5 * share + 2) * penalty - 0.001 * nice
    score = cost.score(weights, **inputs)
    np.testing.assert_allclose(score.total, expected)
    np.testing.assert_array_equal(cost.total(weights, inputs), score.total)
    np.testing.assert_allclose(score.shares["wait"], np.broadcast_to(0.2 * wait, (50, 7)))
    parts = sum(score.shares.values()) + score.budget_share + score.nice_share
    np.testing.assert_allclose(parts, expected)


def test_more_rows_run_no_more_python():
    def events_for(rows):
        waits, events = np.ones(rows), []

        def trace(_frame, event, _argument):
            events.append(event)
            return trace

        sys.settrace(trace)
        try:
            cost.score("balanced", wait=cost.wait(waits), nice=waits)
        finally:
            sys.settrace(None)
        return len(events)

    events_for(10)
    assert events_for(20_000) == events_for(10) > 0


def test_a_frame_keeps_its_index():
    jobs = pd.DataFrame({"priority": [0.5, 1.0], "nice": [0, 100]}, index=["a", "b"])
    assert cost.total("sensitive", jobs).to_dict() == approx({"a": 0.45, "b": 0.8})
    frame = cost.score("sensitive", jobs, conformance=1).to_pandas()
    assert frame.loc["b", ["conformance", "nice", "total"]].tolist() == approx([0.1, -0.1, 0.9])


def test_no_rows_give_no_scores():
    score = cost.score("balanced", wait=cost.wait([]))
    assert score.total.shape == (0,)
    assert "(0 rows)" in repr(score)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: cost.total("balanced", fairshare=1), "Did you mean fair_share"),
        (lambda: cost.total("balanced", pd.DataFrame({"user": ["a"]})), "make it the index"),
        (lambda: cost.total("fast"), "hpc_batch"),
        (lambda: cost.total("balanced", wait=[1, 2], nice=[1, 2, 3]), r"wait \(2,\), nice \(3,\)"),
        (lambda: cost.data(pd.Series([1, 2]), pd.Series([1, 2])[::-1]), "different indexes"),
        (lambda: cost.data(pd.Series([1, 2]), [[1], [2]]), "to_numpy"),
        (lambda: cost.wait([1, 2, -3]), "row 2 has a negative"),
        (lambda: cost.wait("soon"), "soon"),
        (lambda: Weights(energy=-1), "the weight of energy"),
    ],
)
def test_a_mistake_is_named(mistake, words):
    with pytest.raises(LatticeInvalidError, match=words):
        mistake()


@pytest.mark.parametrize("value", ["3", None, [1j], pd.Series(["a"]), np.timedelta64(1, "s")])
def test_only_numbers_are_taken_for_numbers(value):
    with pytest.raises(TypeError, match="priority_class must be numbers"):
        cost.priority(value)


def test_weights_have_the_librarys_factors_and_profiles():
    assert tuple(field.name for field in dataclasses.fields(Weights)) == cost.FACTORS
    for profile in cost.Profile:
        assert Weights.profile(profile).to_pandas().sum() == approx(1)
    changed = Weights.profile("ml-training", wait=3)
    assert (changed.wait, changed.topology) == (3, 0.25)
    assert eval(repr(changed)) == changed


def test_a_score_shows_the_parts_that_count():
    score = cost.score("sensitive", priority=0.5, nice=50)
    assert repr(score) == "Score(priority=0.45, nice=-0.05, total=0.4)"
    assert ">nice</td><td>-0.05</td>" in score._repr_html_()
    assert [bar.get_width() for bar in score.plot().axes[0].patches] == approx([0.45, -0.05, 0.4])


def test_nothing_leaks():
    waits = np.ones(10)
    assert_no_leak(lambda: (cost.score("balanced", wait=cost.wait(waits)), cost.wait("1h")))
