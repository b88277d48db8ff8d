"""The steps of the check. Each yields records; one with a false "ok" fails its step."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from bench.implementations import IMPLEMENTATIONS
from bench.machine import describe_machine
from dbscan_gpu import HDBSCAN, dbscan, devices, k_distances
from dbscan_gpu.errors import DeviceError
from dbscan_gpu.runtime import gpus
from dbscan_gpu_kernels.cuda.program import list_search_traits
from tests.gpu_check.costs import measure_costs, measure_startup
from tests.gpu_check.measure import (
    compute_labels,
    measure_bytes_per_point,
    measure_kernel_ms,
    measure_median_ms,
    measure_phase_ms,
    upload_workload,
)
from tests.gpu_check.nearest import measure_spanning_trees

# Each workload, and the milliseconds that we aim at on an H100 with the data on the device.
TARGETS = {
    "blobs": ("blobs-2d-10M-k20-m10", 3),
    "halos": ("halos-3d-37M-k20-m2", 35),
    "embeddings": ("embeddings-128d-1M-k10-m5", 500),
}

MAX_CPU_SECONDS = 30

# Near percolation, one lost link splits a cluster; among duplicates, all lanes want one root.
RACE_PRONE = [
    "uniform-2d-1M-k5-m2",
    "uniform-3d-1M-k3-m2",
    "duplicates-3d-300k-k50-m20",
    "uniform-8d-50k-k3-m2",
    "uniform-64d-10k-k3-m2",
    "embeddings-100d-40k-k10-m5",
]


def record_machine(rehearse):
    actual = devices()
    yield {
        "ok": any(row.usable for row in actual[1:]),
        "devices": [row._asdict() for row in actual],
    }
    yield describe_machine() | {"CuPy": import_module("cupy").__version__}


def find_self_test_fault(traits):
    try:
        with gpus.activate_device(0):
            gpus.verify_variant(0, traits)
    except DeviceError as error:
        return f"{traits}: {error}"
    return None


def verify_variants(rehearse):
    """Run every variant's self-test, which also compiles it for the later steps."""
    traits = list_search_traits()
    # Each process holds a CUDA context, of several hundred megabytes.
    with ProcessPoolExecutor(min(os.cpu_count(), 12), get_context("spawn")) as executor:
        results = (map if rehearse else executor.map)(find_self_test_fault, traits)
        faults = list(filter(None, results))
    yield {"variants": len(traits), "faults": faults, "ok": not faults}


def run_contract_tests(rehearse):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--maxfail=8",
        "tests/contract",
        "tests/cuda",
    ]
    command += ["-k", "emulator" if rehearse else "real_gpu"]
    if find_spec("xdist"):
        command += ["-n", "auto", "--maxprocesses", "12"]  # most of the time goes on compiling
    yield {"ok": subprocess.run(command).returncode == 0}


def repeat_race_prone_fits(rehearse):
    repeats = 3 if rehearse else 100
    for name in RACE_PRONE:
        name, workload, points = upload_workload(name, rehearse)
        expected = import_module("cupy").asarray(compute_labels(workload, workload.points, "cpu"))
        runs = (compute_labels(workload, points, "cuda") for _ in range(repeats))
        wrong = sum(bool((labels != expected).any()) for labels in runs)
        yield {"workload": name, "repeats": repeats, "wrong": wrong, "ok": not wrong}


def measure_target(kind, rehearse):
    full_name, target_ms = TARGETS[kind]
    # A small one compiles the kernels, and is compared even if the CPU is too slow for the other.
    name, small, points = upload_workload(full_name, rehearse, 300 if rehearse else 100_000)
    on_cpu = partial(compute_labels, small, small.points, "cpu")
    yield {
        "workload": name,
        "ok": np.array_equal(compute_labels(small, points, "cuda").get(), on_cpu()),
    }

    name, workload, points = upload_workload(full_name, rehearse)
    labels = compute_labels(workload, points, "cuda").get()
    yield {
        "workload": name,
        "gpu_ms": measure_median_ms(partial(compute_labels, workload, points, "cuda"), 4000),
        "h100_target_ms": target_ms,
        "gpu_phases_ms": measure_phase_ms(workload, points, "cuda")[0],
        "gpu_kernels_ms": measure_kernel_ms(workload, points),
        "device_bytes_a_point": measure_bytes_per_point(workload, points),
        "clusters": int(labels.max()) + 1,
    }

    growth = (len(points) / len(small.points)) ** (2 if kind == "embeddings" else 1)
    if (seconds := measure_median_ms(on_cpu, 100) * growth / 1000) > MAX_CPU_SECONDS:
        yield {"workload": name, "skipped": f"the CPU would take about {seconds:.0f} s"}
        return
    phases, expected = measure_phase_ms(workload, workload.points, "cpu")
    yield {"workload": name, "cpu_phases_ms": phases, "ok": np.array_equal(labels, expected)}


def time_competitors(rehearse):
    competitors = [
        competitor
        for competitor in IMPLEMENTATIONS.values()
        if competitor.device == "cuda" and not competitor.is_dbscan_gpu
    ]
    for competitor in competitors:
        if not find_spec(competitor.module_name.partition(".")[0]):
            yield {"competitor": competitor.name, "skipped": "not installed"}
            continue
        # cuML is quadratic, so it gets sizes that it can finish.
        rows = 200_000 if competitor.name.startswith("cuml") else None
        for kind in ("blobs", "halos", "embeddings") if rows else ("blobs",):
            name, workload, points = upload_workload(TARGETS[kind][0], rehearse, rows)
            calls = {"our_ms": partial(compute_labels, workload, points, "cuda")}
            record = {"competitor": competitor.name, "workload": name}
            try:
                calls["competitor_ms"] = competitor.prepare_call(
                    import_module(competitor.module_name), workload
                )
                calls["competitor_ms"]()
            except Exception as error:  # a competitor's failure is not ours
                yield record | {"skipped": repr(error)}
            else:
                yield record | {key: measure_median_ms(call, 1500) for key, call in calls.items()}


def run_sanitizer(rehearse):
    program = shutil.which("compute-sanitizer")
    if not program:
        yield {"skipped": "compute-sanitizer is not on the PATH"}
        return
    run_small_fits = [sys.executable, "-m", __spec__.name, "run_small_fits", sys.argv[2], "-"]
    for tool in ("memcheck", "synccheck", "initcheck", "racecheck"):
        command = [program, "--tool", tool, "--error-exitcode", "1"]
        command += [
            "--report-api-errors=no",
            *run_small_fits,
        ]  # libraries probe for driver functions
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if "Device not supported" in done.stdout:
            yield {"skipped": "compute-sanitizer does not support this device"}
            return
        yield {"tool": tool, "ok": done.returncode == 0, "output": done.stdout[-1500:].strip()}


def run_small_fits(rehearse):
    """A fit down each main path, with every array in an allocation of its own."""
    cupy = import_module("cupy")
    rng = np.random.default_rng(0)
    n = 777 if rehearse else 2100  # enough for 8-bit codes
    extras = {"sample_weight": rng.random(n) * 2, "groups": np.arange(n) % 2, "boxsize": 1.0}
    cases = [(2, 0.04, {}), (3, 0.1, {}), (3, 0.14, extras), (8, 0.5, {}), (128, 3.9, {})]
    # Inside a pool's block, an overrun is invisible.
    with cupy.cuda.using_allocator(None):
        for column_count, eps, options in cases:
            points = rng.random((n, column_count), np.float32)
            yield {"clusters": int(dbscan(points, eps, device="cuda", **options)[1].max()) + 1}
            if not options:
                yield {"max_distance": k_distances(points, 5, device="cuda").max()}
                yield {"clusters": int(HDBSCAN(device="cuda").fit_predict(points).max()) + 1}


STEP_FUNCTIONS = {
    "machine": record_machine,
    "variants": verify_variants,
    "races": repeat_race_prone_fits,
    "contract": run_contract_tests,
    **{kind: partial(measure_target, kind) for kind in TARGETS},
    "tree": measure_spanning_trees,
    "startup": measure_startup,
    "costs": measure_costs,
    "peers": time_competitors,
    "sanitizer": run_sanitizer,
    "run_small_fits": run_small_fits,
}

if __name__ == "__main__":
    name, mode, path = sys.argv[1:]
    rehearse = mode == "rehearse"
    with (
        import_module("tests.cuda_emulator").install_emulator() if rehearse else nullcontext(),
        nullcontext(sys.stdout) if path == "-" else Path(path).open("w") as records,
    ):
        for record in STEP_FUNCTIONS[name](rehearse):
            print(json.dumps(record), file=records, flush=True)
