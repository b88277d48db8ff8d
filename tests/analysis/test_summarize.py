from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dbscan_gpu import summarize


def test_a_summary_matches_pandas():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 10)), columns=list("abcdefghij"))
    labels = rng.choice([-2, -1, 0, 3, 2**40], 300)
    frame.loc[labels == -2, "b"] = np.nan
    table, groups = summarize(frame, labels), frame[labels >= 0].groupby(labels[labels >= 0])
    assert list(table)[:6] == ["label", "size", "centre_a", "min_a", "max_a", "centre_b"]
    assert dict(zip(table["label"], table["size"], strict=True)) == groups.size().to_dict()
    expected_tables = {"centre": groups.mean(), "min": groups.min(), "max": groups.max()}
    for statistic, expected in expected_tables.items():
        for name in frame:
            np.testing.assert_allclose(table[f"{statistic}_{name}"], expected[name], atol=1e-14)


def test_integers_keep_their_bounds_and_do_not_overflow():
    start = 1_700_000_000 * 10**9
    table = summarize([[start + 1, 0.5], [start + 3, 1.5]], [0, 0])
    assert (table["min_0"].tolist(), table["max_0"].tolist()) == ([start + 1], [start + 3])
    assert summarize([[start + 1], [start + 3]], [0, 0], boxsize=100)["centre_0"] == 2
    assert summarize(np.int8([[-128], [127]]), [0, 0])["centre_0"] == -0.5
    assert summarize(np.int64([[-(2**63)], [2**62]]), [0, 0])["centre_0"] == -(2**61)
    assert summarize(np.uint64([[2**64 - 1], [2**64 - 3]]), [0, 0])["min_0"] == 2**64 - 3


@pytest.mark.parametrize(
    ("start", "period"),
    [
        (17 * 10**17, 100.5),
        (-17 * 10**17, 100.5),
        (2**64 - 9, 6.283),
        (2**63, 2.0**63),
        (10**30, 100.5),
        (-(2**70), 7),
    ],
)
def test_long_integers_are_wrapped_before_they_are_rounded(start, period):
    table = summarize([[start + 1], [start + 2]], [0, 0], boxsize=period)
    for name, offset in (("min_0", 1), ("centre_0", 1.5), ("max_0", 2)):
        expected = (start + Fraction(offset)) % Fraction(period)
        assert table[name][0] == pytest.approx(float(expected), abs=1e-12)


@pytest.mark.parametrize("shift", [0, 2.5, 6, 9.95, -31])
def test_a_cluster_is_unwrapped_at_any_offset_from_the_periodic_boundary(shift):
    # A long, skewed cluster, whose circular mean would be wrong; a small one; and a single point.
    x = np.r_[np.linspace(0, 8, 30), np.full(50, 0.2), 3, 3.5, 4.3, 7]
    labels = np.r_[[1] * 80, 0, 0, 0, 2]
    unbounded, periodic = (
        summarize(x[:, None], labels),
        summarize(x[:, None] + shift, labels, boxsize=10),
    )
    for name in ("centre_0", "min_0", "max_0"):
        np.testing.assert_allclose(periodic[name], (unbounded[name] + shift) % 10, atol=1e-12)


@pytest.mark.parametrize(("metric", "unit"), [("latlon", 1), ("haversine", np.pi / 180)])
def test_centres_are_taken_on_the_sphere(metric, unit):
    X = [[0, 178], [0, -176], [80, 0], [80, 120], [80, -120], [-5, -0.1], [5, -0.1], [99, 0]]
    table = summarize(np.multiply(X, unit), [0, 0, 1, 1, 1, 2, 2, -1], metric=metric)
    np.testing.assert_allclose(table["centre_0"] / unit, [0, 90, 0], atol=1e-9)
    for name, expected in (("centre_1", -179), ("min_1", 178), ("max_1", -176)):
        np.testing.assert_allclose(table[name][[0, 2]] / unit, [expected, -0.1])


def test_longitudes_from_0_to_360_keep_that_range():
    table = summarize([[0, 350], [0, 2]], [0, 0], metric="latlon")
    actual = [table[f"{name}_1"][0] for name in ("centre", "min", "max")]
    assert actual == pytest.approx([356, 350, 2])


@pytest.mark.parametrize("settings", [{}, {"boxsize": 1}, {"metric": "latlon"}])
@pytest.mark.parametrize("row_count", [0, 3])
def test_a_summary_of_no_clusters_has_its_columns(row_count, settings):
    assert pd.DataFrame(
        summarize(np.zeros((row_count, 2)), [-1] * row_count, **settings)
    ).shape == (0, 8)


@pytest.mark.parametrize(
    ("X", "labels", "settings", "message"),
    [
        ([[0], [1]], [0], {}, "labels must have one value for each row"),
        ([[0], [1]], [0, 0.5], {}, "labels must be integers; got 0.5 in row 1"),
        ([[0], [np.nan]], [1, 0], {}, "first in row 1"),
        ([[0, 0], [95, 0]], [-1, 0], {"metric": "latlon"}, "got 95.0 in row 1"),
        ([[0]], [0], {"metric": "precomputed"}, "one that takes coordinates"),
        ([[0], [np.inf]], [0, 0], {"boxsize": 5}, "first in row 1"),
        ([[2**70], [np.nan]], [0, 0], {}, "first in row 1"),
        ([[0]], [0], {"geometry": True}, "at least 2 columns"),
        ([[0]], [0], {"sample_weight": [1, 2]}, "sample_weight must have one value for each row"),
        ([[0]], [0], {"times": [np.nan]}, "times has a missing"),
        ([[0]], [0], {"values": [1]}, "values must be a dict of columns or a data frame"),
        ([[0]], [0], {"values": {"a": ["text"]}}, r"values\['a'\] must hold real numbers"),
        ([[0]], [0], {"values": {"a": [1, 2]}}, "one value for each row"),
        ([[0]], [0], {"values": {"0": [1]}}, "different columns named '0'"),
    ],
)
def test_invalid_input_is_rejected_with_the_cause(X, labels, settings, message):
    with pytest.raises(ValueError, match=message):
        summarize(X, labels, **settings)


def test_a_summary_takes_its_names_from_an_arrow_table():
    assert summarize(pa.table({"x": [1.0, 2], "y": [3.0, 4]}), [0, 0])["centre_y"] == [3.5]


def test_a_summary_rejects_a_sparse_frame():
    frame = pd.DataFrame(np.eye(3)).astype(pd.SparseDtype(float, 0))
    with pytest.raises(ValueError, match="X must be dense"):
        summarize(frame, [0, 0, 0])


@pytest.mark.filterwarnings("error")
def test_centres_near_the_float64_limits_neither_overflow_nor_underflow():
    X = np.array([1e308, -1e308, 1.5e308, *[0] + [1e307] * 99, 1e-323, 3e-323])[:, None]
    table = summarize(X, np.repeat([0, 1, 2], [3, 100, 2]))
    np.testing.assert_allclose(table["centre_0"], [5e307, 9.9e306, 2e-323], rtol=1e-14)


def test_long_integers_beside_floats_are_wrapped_exactly():
    table = summarize([[2**60 + 1], [0.5], [-1], [np.nan]], [0, 0, 1, -1], boxsize=16)
    assert table["centre_0"].tolist() == [0.75, 15]


@pytest.mark.parametrize("create_frame", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_weights_and_values_match_pandas(create_frame):
    rng = np.random.default_rng(0)
    labels, x, weights = rng.integers(-1, 9, 200), rng.normal(size=200), rng.random(200)
    speed = np.where((labels == 3) | (x > 1), np.nan, rng.normal(size=200))
    speed[np.flatnonzero(labels == 5)[:2]] = -np.inf
    values = {"speed": speed, "count": rng.integers(0, 256, 200, np.uint8), "flag": x > 0}
    table = summarize(x[:, None], labels, sample_weight=weights, values=create_frame(values))
    frame = pd.DataFrame(values | {"weight": weights, "moment": weights * x})
    groups = frame[labels >= 0].groupby(labels[labels >= 0])
    np.testing.assert_allclose(table["weight"], groups["weight"].sum())
    np.testing.assert_allclose(table["centre_0"], groups["moment"].sum() / groups["weight"].sum())
    for name in values:
        for statistic, expected in groups[name].agg(["mean", "min", "max", "sum"]).items():
            np.testing.assert_allclose(table[f"{statistic}_{name}"], expected)


def test_nullable_and_masked_values_are_skipped():
    values = {
        "integer": pd.Series([1, None, 4], dtype="Int64"),
        "flag": pd.Series([True, None, False], dtype="boolean"),
        "masked": np.ma.array([1, 99, 2], mask=[0, 1, 0]),
        "arrow": pa.array([1, None, 6]),
    }
    table = summarize(np.zeros((3, 1)), [0, 0, 0], values=values)
    assert [table[f"mean_{name}"][0] for name in values] == [2.5, 0.5, 1.5, 3.5]


def test_weights_move_the_centre_across_a_periodic_boundary_and_on_the_sphere():
    assert summarize([[9], [1]], [0, 0], boxsize=10, sample_weight=[1, 3])["centre_0"] == 0.5
    table = summarize([[0, 135], [0, -135]], [0, 0], metric="latlon", sample_weight=[1, 3])
    assert table["centre_1"] == pytest.approx(-135 - np.degrees(np.arctan(1 / 3)))


def test_times_give_an_exact_start_end_and_duration():
    times = pd.Timestamp("2024-03-31 01:00+02:00") + pd.to_timedelta([5, 1, 0, 7], "ns")
    table = summarize(np.zeros((4, 1)), [0, 0, -1, 1], times=pd.Series(times))
    start = np.datetime64("2024-03-30T23:00", "ns")
    np.testing.assert_array_equal(table["start"], start + np.array([1, 7], "m8[ns]"), strict=True)
    np.testing.assert_array_equal(table["end"], start + np.array([5, 7], "m8[ns]"), strict=True)
    np.testing.assert_array_equal(table["duration"], np.array([4, 0], "m8[ns]"), strict=True)
    assert summarize([[0], [0]], [0, 0], times=[2.5, 1])["duration"] == 1.5
