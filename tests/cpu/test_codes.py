"""The integer filters lose no pair at exactly eps, however their codes are rounded."""

import numpy as np
import pytest

from dbscan_gpu import dbscan
from dbscan_gpu_kernels.contract import Norm, Space
from dbscan_gpu_kernels.cpu import CpuBackend, tile_filter
from dbscan_gpu_kernels.cpu.codes.encoding import CodeFormat
from dbscan_gpu_kernels.cpu.codes.products import LONG_BITS, SHORT_BITS
from tests.datasets import compute_typical_eps, generate_low_rank_points
from tests.oracle import run_oracle


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_tree(X, eps):
    return CpuBackend().build_index(Space(X, Norm.EUCLIDEAN, eps * eps))._tree


def force_format(monkeypatch, code_format):
    monkeypatch.setattr(tile_filter, "select_code_format", lambda *_: (code_format, True))


@pytest.mark.parametrize("bits", [SHORT_BITS, LONG_BITS])
@pytest.mark.parametrize(("column_count", "chunk_rows"), [(16, 8), (25, 3), (64, 8)])
@pytest.mark.parametrize(("fraction", "steps_apart"), [(0.49, 10.02), (0.0, 10.51), (0.25, 10.26)])
def test_pairs_at_eps_pass_although_every_axis_rounds_them_apart(
    rng, monkeypatch, bits, column_count, chunk_rows, fraction, steps_apart
):
    # Eps is from 0.5 to 1, so the tree stores the coordinates unscaled.
    difference = 1 / 16 if column_count == 64 else 1 / 8
    scale = steps_apart / difference
    force_format(monkeypatch, CodeFormat(bits, chunk_rows, scale, np.zeros(column_count)))
    steps = rng.integers(116, size=(400, column_count)) + fraction
    first_points = np.rint(steps / scale * 2**18) / 2**18
    X = np.r_[first_points, first_points + difference].astype(np.float32)
    labels = dbscan(X, difference * column_count**0.5, min_samples=2, device="cpu")[1]
    assert labels.tolist() == [*range(400)] * 2


@pytest.mark.parametrize("scale", [3.0, 60.0, 700.0])
@pytest.mark.parametrize("column_count", [9, 43])
def test_short_codes_that_are_coarse_reflected_or_overflowing_keep_the_labels(
    rng, monkeypatch, scale, column_count
):
    force_format(monkeypatch, CodeFormat(SHORT_BITS, 8, scale, np.zeros(column_count)))
    X = rng.integers(0, 2 + 18 // column_count, (900, column_count)).astype(np.float32)
    eps = 2.0 if column_count == 9 else 3.5
    expected = run_oracle(X, eps, min_samples=3).labels
    assert 0 < (expected < 0).sum() < 850
    assert np.array_equal(dbscan(X, eps, min_samples=3, device="cpu")[1], expected)


def test_short_codes_are_selected_only_where_they_resolve_eps(rng):
    X = rng.random((5000, 16))
    compact = build_tree(X, 0.8).tile_filter
    assert compact.codes.leaf_codes.bits == SHORT_BITS
    X[:, 0] += 100 * (np.arange(5000) % 2)
    spread = build_tree(X, 0.8).tile_filter
    assert spread.codes.leaf_codes.bits == LONG_BITS
    assert spread.min_box_tiles < 16 < compact.min_box_tiles


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("eps", "is_linked"), [(5.0, True), (np.nextafter(5, 0), False)])
def test_row_codes_leave_pairs_at_eps_to_the_exact_predicate(rng, dtype, eps, is_linked):
    first_points = np.rint(rng.normal(size=(800, 12)) @ rng.normal(size=(12, 99)) * 0.2)
    offsets = rng.permuted(np.tile(np.arange(99) < 25, (800, 1)), axis=1)
    X = np.r_[first_points, first_points + offsets].astype(dtype)
    assert build_tree(X, eps).predicate.approximate_filter is not None
    expected = run_oracle(X, eps, min_samples=2).labels
    assert (expected >= 0).all() if is_linked else (expected < 0).mean() > 0.5
    assert np.array_equal(dbscan(X, eps, min_samples=2, device="cpu")[1], expected)


def test_row_codes_allow_zero_rows_and_rows_of_very_different_lengths(rng):
    X = generate_low_rank_points(rng, 1600, 96).astype(np.float32)
    X[:40], X[40:80] = 0, X[40:80] * 1e-25
    eps = compute_typical_eps(X, 5)
    assert build_tree(X, eps).predicate.approximate_filter is not None
    assert np.array_equal(dbscan(X, eps, device="cpu")[1], run_oracle(X, eps).labels)


def test_duplicates_that_share_codes_but_not_times_keep_their_own_neighbours(rng):
    X = rng.integers(0, 2, (150, 12)).astype(np.float32)[rng.integers(150, size=1500)]
    options = {"min_samples": 6, "times": rng.integers(0, 40, 1500), "time_eps": 4}
    expected = run_oracle(X, 1.0, **options).labels
    assert expected.max() > 20
    assert (expected < 0).sum() > 100
    assert np.array_equal(dbscan(X, 1.0, device="cpu", **options)[1], expected)
