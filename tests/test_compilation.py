"""`compile_kernels`, and the command line's notice of a compilation."""

import json
import subprocess
import sys
import warnings
from functools import partial
from importlib import import_module
from itertools import product

import numpy as np
import pytest

from bench.generators import estimate_eps
from bench.kernel_variants import find_new_variants
from bench.machine import run_in_new_process
from bench.workloads import generate_points
from dbscan_gpu import DBSCAN, HDBSCAN, compilation, compile_kernels, dbscan, k_distances
from dbscan_gpu.cli.terminal import COMPILATION_NOTICE
from dbscan_gpu.errors import NoDeviceError, ParameterError
from dbscan_gpu.runtime import gpus
from tests import cuda_emulator


def run_searches(points, eps, **options):
    rng = np.random.default_rng(1)
    weights, groups = rng.uniform(-0.5, 2, len(points)), rng.integers(7, size=len(points))
    DBSCAN(eps, **options).fit(points).predict(points[::7])
    dbscan(points, eps, sample_weight=weights, groups=groups, **options)
    HDBSCAN(8, cluster_selection_method="leaf", **options).fit(points[:3000]).predict(points[:9])
    k_distances(points[:1000], 100, **options)


def run_varied_inputs(metric):
    cases = [
        ("blobs", 40, 1),
        ("tracks", 300_000, 2),
        ("duplicates", 20_000, 3),
        ("halos", 5000, 4),
        ("uniform", 3000, 5),
        ("halos", 3000, 7),
        ("blobs", 3000, 20),
        ("blobs", 3000, 100),
        ("embeddings", 3000, 128),
    ]
    for (generator_name, *shape), dtype in product(cases, (np.float32, np.float64)):
        points = np.asfortranarray(generate_points(generator_name, *shape), dtype)
        eps = estimate_eps(points[:3000], 5) / (100 if metric == "cosine" else 1)
        options = {"metric": metric, "device": "cpu", "n_jobs": 1 if dtype is np.float32 else 3}
        run_searches(points, eps, **options)
        points[::50] *= 1e20
        points.setflags(write=False)
        run_searches(points[:3000], eps, **options)


def list_variants_after_compilation(metric):
    compiled = find_new_variants(partial(compile_kernels, [metric], "cpu"))
    return compiled, find_new_variants(partial(run_varied_inputs, metric))


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_no_cpu_search_needs_another_variant(metric):
    # In a new process, which has loaded no variant, so that the disk cache need not be empty.
    compiled, missing = run_in_new_process(list_variants_after_compilation, metric)
    assert compiled
    assert missing == []


@pytest.mark.slow
def test_no_gpu_search_compiles_another_module(monkeypatch):
    monkeypatch.setattr(compilation, "PARALLEL_ROW_COUNT", compilation.ROW_COUNT)
    points = np.random.default_rng(0).uniform(-80, 80, (300, 2))
    with cuda_emulator.install_emulator():
        launch = import_module("dbscan_gpu_kernels.cuda.launch")
        launch._get_kernel.cache_clear()
        launch._get_module.cache_clear()
        compile_kernels("latlon", "cuda")
        module_count = launch._get_module.cache_info().currsize
        for eps in (1e6, 1e-3):
            run_searches(points.repeat(3, axis=0), eps, metric="latlon", device="cuda")
        assert launch._get_module.cache_info().currsize == module_count > 1


def test_auto_skips_a_missing_gpu_but_cuda_raises(monkeypatch):
    def run_without_gpu(specs, device):
        devices.append(device)
        if device == "cuda":
            raise error

    with cuda_emulator.install_emulator() as machine:
        # Earlier tests have cached the emulator's device as usable.
        gpus.check_cache = gpus.DeviceCheckCache()
        machine.device_count = 0
        with pytest.raises(NoDeviceError) as caught:
            compile_kernels("latlon", "cuda")
    devices, error = [], caught.value
    monkeypatch.delenv("DBSCAN_GPU_DEVICE", raising=False)
    monkeypatch.setattr(compilation, "_run_searches", run_without_gpu)
    with warnings.catch_warnings(action="error"):
        compile_kernels()
    assert devices == ["cpu", "cuda"]


@pytest.mark.parametrize(
    ("arguments", "name"),
    [((["euclidean", "jaccard"],), "metric"), ((3,), "metric"), (("l1", "gpu"), "device")],
)
def test_an_invalid_argument_is_rejected_before_any_compilation(arguments, name, monkeypatch):
    monkeypatch.delattr(compilation, "_run_searches")
    with pytest.raises(ParameterError) as caught:
        compile_kernels(*arguments)
    assert caught.value.name == name


@pytest.mark.slow
def test_the_command_line_reports_only_a_real_compilation(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    np.save(tmp_path / "points.npy", np.eye(3))
    # The kernels of a metric without a tree are the quickest to compile.
    options = ["--eps", "1", "--min-samples", "1", "--metric", "hamming", "--json"]
    command = [sys.executable, "-m", "dbscan_gpu.cli", "cluster", tmp_path / "points.npy", *options]
    for expected_lines in ([COMPILATION_NOTICE], []):
        process = subprocess.run(command, capture_output=True, text=True, check=True)
        assert process.stderr.splitlines() == expected_lines
        assert json.loads(process.stdout)["points"] == 3
