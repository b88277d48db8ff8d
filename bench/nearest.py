"""`k_distances` and HDBSCAN beside the fastest other libraries for those jobs."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from bench import workloads
from bench.generators import Points
from bench.markdown import TableRow
from dbscan_gpu import HDBSCAN, k_distances
from dbscan_gpu_kernels.cpu import resolve_thread_count

# Both `k` and `min_cluster_size`. The point itself is counted, which only pykdtree does too.
K = 10
SAMPLE_COUNT, BUDGET_SECONDS = 5, 3.0

_DEFAULT_WORKLOADS = [
    "cities",
    "harbour",
    "town",
    "geyser",
    "autzen",
    "frame",
    "office",
    "room",
    "shuttle",
    "letter",
]

# For each column of ratios: our call, and the peers whose fastest it is compared with.
_COMPARISONS = {
    "against neighbour libraries": ("k_distances", ("quitefastmst.knn", "pykdtree.kdtree")),
    "against quitefastmst's tree": ("HDBSCAN", ("quitefastmst.mst",)),
    "against fast_hdbscan": ("HDBSCAN", ("fast_hdbscan.fit",)),
}


def run_nearest_study(workload_names: Sequence[str]) -> Iterator[TableRow]:
    """Yield our milliseconds and speed-ups on each workload, then their mean and minimum."""
    ratios = defaultdict(list)
    for name in workload_names or _DEFAULT_WORKLOADS:
        calls = _build_calls(workloads.load_workload(name).points)
        seconds = _time_interleaved_calls(calls)
        row: dict[str, object] = {"workload": name}
        for heading, (job, peers) in _COMPARISONS.items():
            row[f"{job} ms"] = seconds[job] * 1e3
            if peer_seconds := [seconds[peer] for peer in peers if peer in seconds]:
                ratios[heading].append(min(peer_seconds) / seconds[job])
            row[heading] = ratios[heading][-1] if peer_seconds else "not installed"
        yield row
    for name, summarise in (("geometric mean", statistics.geometric_mean), ("lowest", min)):
        yield {"workload": name} | {key: summarise(row) for key, row in ratios.items() if row}


def _build_calls(points: Points) -> dict[str, Callable[[], Any]]:
    """Each call returns its k-distances, or None if it has none to check."""
    model = HDBSCAN(K, device="cpu")

    def fit_model(estimator: Any) -> None:
        estimator.fit(points)

    calls: dict[str, Callable[[], Any]] = {
        "k_distances": lambda: k_distances(points, K, device="cpu"),
        "HDBSCAN": lambda: fit_model(model),
    }
    if find_spec("quitefastmst"):
        peer = import_module("quitefastmst")
        calls["quitefastmst.knn"] = lambda: peer.knn_euclid(points, K - 1)[0][:, -1]
        calls["quitefastmst.mst"] = lambda: peer.mst_euclid(points, K - 1)[2][:, -1]
    if find_spec("pykdtree"):
        tree_class = import_module("pykdtree.kdtree").KDTree
        calls["pykdtree.kdtree"] = lambda: tree_class(points).query(points, K)[0][:, -1]
    if find_spec("fast_hdbscan"):
        peer_model = import_module("fast_hdbscan").HDBSCAN(min_cluster_size=K, min_samples=K - 1)
        calls["fast_hdbscan.fit"] = lambda: fit_model(peer_model)
    return calls


def _time_interleaved_calls(calls: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """Median seconds. With one thread that is CPU time, which other processes disturb less."""
    read_clock = time.process_time if resolve_thread_count(None) == 1 else time.perf_counter
    expected = calls["k_distances"]()
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(SAMPLE_COUNT + 1):
        for name, call in calls.items():
            # The first call can compile.
            if sum(samples[name][1:]) < BUDGET_SECONDS:
                start = read_clock()
                actual = call()
                samples[name].append(read_clock() - start)
                if actual is not None:
                    np.testing.assert_allclose(actual, expected, 1e-4, err_msg=name)
    return {name: statistics.median(seconds[1:]) for name, seconds in samples.items()}
