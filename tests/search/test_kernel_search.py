"""What the results cannot show: which rows and which tree a search uses, and its progress."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dbscan_gpu.metrics.inversion import build_eps_conversion, compute_min_eps
from dbscan_gpu.metrics.registry import METRICS
from dbscan_gpu.parameters import check_settings
from dbscan_gpu.runtime.progress import PhaseMonitor
from dbscan_gpu.search.spanning_tree import build_spanning_tree
from dbscan_gpu_kernels.contract import Norm, Space
from dbscan_gpu_kernels.cpu import CpuBackend, find_surplus_duplicates, threads

POINTS = np.random.default_rng(0).normal(size=(9000, 3))


def test_only_the_lowest_rows_of_a_duplicated_point_are_indexed():
    points = np.random.default_rng(0).integers(0, 2, (1000, 2)) * 5.0
    rows, _ = find_surplus_duplicates(Space(points, Norm.EUCLIDEAN, 1.0), 10, 1)
    groups = [np.flatnonzero(points @ [1, 2] == value) for value in (0, 5, 10, 15)]
    assert sorted(rows) == sorted(np.concatenate([group[10:] for group in groups]))


@pytest.mark.parametrize("name", ["euclidean", "cosine", "haversine", "latlon"])
def test_kernels_invert_the_threshold_of_a_fit_to_the_last_bit(name):
    distances = np.r_[np.geomspace(1e-320, 4, 5000), np.linspace(1.9, 4, 5000), 2.0, 4 + 1e-15]
    eps_values = compute_min_eps(METRICS[name], distances)
    assert (METRICS[name].compute_threshold(eps_values) >= distances).all()
    assert (METRICS[name].compute_threshold(np.nextafter(eps_values, 0)) < distances).all()


@pytest.mark.slow
@pytest.mark.parametrize(("spread", "dtype"), [(1.0, np.float32), (1e-9, np.float64)])
def test_float64_is_used_only_where_float32_cannot_separate_the_points(spread, dtype):
    points = POINTS * spread + 50 * np.sign(POINTS[:, :1])
    conversion = build_eps_conversion(METRICS["euclidean"])
    index = CpuBackend(1).build_nearest_index(Space(points, Norm.EUCLIDEAN, 1.0), conversion)
    index.find_tree_edges(index.compute_kth_distances(5), 1.0)
    assert index._tree.points.dtype == dtype


def test_the_tree_is_the_same_on_several_threads():
    points = np.round(POINTS, 1)
    first, second = (
        build_spanning_tree(points, check_settings(1, n_jobs=n_jobs, device="cpu"), 5)
        for n_jobs in (1, 4)
    )
    for actual, expected in zip(second, first, strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("interrupted_phase", ["core distances", "spanning tree"])
def test_each_phase_reports_progress_and_can_be_interrupted(device, monkeypatch, interrupted_phase):
    monkeypatch.setattr(threads, "DIFFERENCES_PER_CALL", 10**6)
    monitor, phases, settings = PhaseMonitor(), [], check_settings(1, device=device)

    def interrupt_phase(fraction):
        assert 0 <= fraction <= 1
        if phases[-1] == interrupted_phase:
            raise KeyboardInterrupt

    monitor.begin_phase, monitor.report_progress = phases.append, interrupt_phase
    with pytest.raises(KeyboardInterrupt):
        build_spanning_tree(POINTS[:600], settings, 5, monitor=monitor)
    assert len(build_spanning_tree(POINTS[:600], settings, 5).weights) == 599
