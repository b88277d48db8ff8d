"""Time k-distances, the spanning tree and HDBSCAN, and compare them with the CPU's, bit for bit."""

from functools import partial

import numpy as np

from dbscan_gpu import HDBSCAN
from dbscan_gpu.parameters import check_settings
from dbscan_gpu.search.nearest import compute_k_distances
from dbscan_gpu.search.spanning_tree import build_spanning_tree
from dbscan_gpu_kernels.cpu import SelectionRule, condense_tree, select_clusters
from tests.gpu_check.measure import measure_median_ms, read_clock_ms, upload_workload

WORKLOADS = [
    "halos-3d-2M-k20-m10",
    "duplicates-2d-300k-k50-m5",
    "blobs-8d-100k-k20-m10",
    "embeddings-128d-20k-k10-m5",
]


def measure_spanning_trees(rehearse):
    """Times are for host data, and include the transfers; HDBSCAN's input is on the device."""
    for full_name in WORKLOADS:
        name, (points, _, k, metric), device_points = upload_workload(full_name, rehearse)
        on_cpu, on_gpu = (check_settings(1, metric=metric, device=key) for key in ("cpu", "cuda"))
        build_spanning_tree(points[:99], on_cpu, k)  # compiles the kernels
        start = read_clock_ms()
        expected = build_spanning_tree(points, on_cpu, k)
        cpu_ms = read_clock_ms() - start
        build_on_gpu = partial(build_spanning_tree, points, on_gpu, k)
        yield {
            "workload": name,
            "ok": all(map(np.array_equal, build_on_gpu()[:4], expected[:4])),
            "gpu_k_distances_ms": measure_median_ms(
                partial(compute_k_distances, points, on_gpu, k), 500
            ),
            "gpu_tree_ms": measure_median_ms(build_on_gpu, 1000),
            "cpu_tree_ms": round(cpu_ms, 3),
        }
        fit_on_gpu = partial(HDBSCAN(k, metric=metric, device="cuda").fit_predict, device_points)
        expected_labels = select_clusters(condense_tree(*expected[:3], k), SelectionRule()).labels
        yield {
            "workload": name,
            "ok": np.array_equal(fit_on_gpu().get(), expected_labels),
            "gpu_hdbscan_ms": measure_median_ms(fit_on_gpu, 500),
        }
