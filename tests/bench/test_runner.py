import json
import os
import time

import numpy as np

from bench.commits import build_commit_implementation
from bench.implementations import IMPLEMENTATIONS, Implementation
from bench.report import render_report
from bench.results import Comparison, compute_speedup
from bench.runner import BenchmarkResult, BenchmarkRun, RunLimits, run_benchmark
from bench.workloads import Workload

WORKLOAD = Workload(np.array([[0.0], [1], [5], [6]]), 1.5, 2)


def return_correct_labels(module, workload):
    return lambda: ([0, 0, 1, 1], [0, 1, 2, 3])


def merge_clusters(module, workload):
    return lambda: ([0, 0, 0, 0], None)


def exceed_timeout(module, workload):
    return lambda: time.sleep(60)


def exit_process(module, workload):
    return lambda: os._exit(3)


def exceed_memory_limit(module, workload):
    return lambda: (np.ones(250_000_000, np.uint8), time.sleep(60))


def test_each_failure_mode_is_recorded():
    implementations = [
        Implementation("scikit-learn", "", "math", return_correct_labels),
        *(
            Implementation(prepare_call.__name__, "", "math", prepare_call)
            for prepare_call in (merge_clusters, exceed_timeout, exit_process)
        ),
        Implementation("not_installed", "", "no_such_module", return_correct_labels),
        Implementation("only_2d", "", "math", return_correct_labels, column_counts=range(2, 3)),
    ]
    limits = RunLimits(max_repeats=2, min_timeout_seconds=0.5)
    results = run_benchmark("pairs", WORKLOAD, implementations, limits).results
    actual = {
        name: result.failure_reason or result.label_status for name, result in results.items()
    }
    assert actual == {
        "scikit-learn": "exact",
        "merge_clusters": "wrong (2 of 4)",
        "exceed_timeout": "timed out (> 0.5 s)",
        "exit_process": "crashed (exit code 3)",
        "not_installed": "missing (no_such_module)",
        "only_2d": "n/a",
    }
    assert len(results["merge_clusters"].sample_seconds) == 2


def test_a_worker_is_terminated_at_the_memory_limit():
    implementation = Implementation("mock", "", "math", exceed_memory_limit)
    run = run_benchmark("pairs", WORKLOAD, [implementation], RunLimits(memory_bytes=2e8))
    assert run.results["mock"].failure_reason == "out of memory (> 0.2 GB)"


def make_result(seconds, label_status="exact"):
    return BenchmarkResult(
        first_call_seconds=seconds, sample_seconds=[seconds] * 3, label_status=label_status
    )


def make_run(workload_name, dbscan_gpu_result, **competitor_results):
    results = {"ours": dbscan_gpu_result, **competitor_results}
    return BenchmarkRun(workload_name, 20_000, 3, 1.0, 5, "euclidean", results)


def test_a_speedup_requires_a_finished_competitor_and_correct_labels(tmp_path):
    failures = {
        "open3d": BenchmarkResult("timed out (> 2 s)"),
        "intelex": BenchmarkResult("missing (sklearnex)"),
    }
    runs = [
        make_run(
            "a", make_result(1), dbscan=make_result(2, "wrong (3 of 4)"), open3d=make_result(5)
        ),
        make_run("b", make_result(1), dbscan=make_result(8), **failures),
        make_run("no_competitor", make_result(1), **failures),
        make_run("wrong_labels", make_result(1, "wrong (1 of 4)"), dbscan=make_result(100)),
    ]
    assert [compute_speedup(run) for run in runs] == [2, 8, None, None]

    Comparison(1, {"instruction set": "AVX-512"}, runs).save_json(tmp_path / "comparison.json")
    report = render_report(Comparison.load_json(tmp_path / "comparison.json"))
    assert "| 3-D | 4 | 4x |  | 2x | no_competitor, wrong_labels | 20x, 6x |" in report
    assert "| the mean (4x), a (2x) |" in report
    assert "| 2,000 ±0% wrong |" in report
    assert "| timed out (> 2 s) |" in report
    assert "| missing (sklearnex) |" in report


def test_the_targets_are_two_thirds_on_avx2():
    runs = [make_run("a", make_result(1), dbscan=make_result(15))]
    report = render_report(Comparison(1, {"instruction set": "AVX2"}, runs))
    assert "fastest competitor (cpu, AVX2)" in report
    assert "| 13.3x, 4x |  |" in report


def test_an_earlier_commit_is_no_competitor_and_needs_equal_labels():
    runs = [
        make_run(name, make_result(1), dbscan=make_result(9), **{"ours@abc": commit_result})
        for name, commit_result in (("a", make_result(3)), ("b", make_result(3, "renumbered")))
    ]
    assert [compute_speedup(run) for run in runs] == [9, 9]
    assert [compute_speedup(run, "cpu", "ours@abc") for run in runs] == [3, None]
    assert "| 9x dbscan | 3x |" in render_report(Comparison(1, {}, runs))


def test_an_earlier_commit_is_imported_from_its_own_sources(tmp_path):
    (tmp_path / "dbscan_gpu.py").write_text("def dbscan(*_, **__): return [0], [0, 0, 0, 0]")
    earlier = build_commit_implementation(IMPLEMENTATIONS["ours"], tmp_path)
    reference = Implementation("scikit-learn", "", "math", return_correct_labels)
    run = run_benchmark("pairs", WORKLOAD, [reference, earlier], RunLimits(max_repeats=1))
    assert run.results[f"ours@{tmp_path.name}"].label_status == "wrong (2 of 4)"


def test_the_json_format_is_stable(tmp_path):
    expected = json.loads("""{"seed": 1, "machine": {}, "races": [{
        "workload": "a", "rows": 20000, "columns": 3, "eps": 1.0, "min_samples": 5,
        "metric": "euclidean", "reference": "none", "entries": {"ours": {
            "stopped": "", "first_call": 1, "samples": [1, 1, 1], "peak_bytes": 0,
            "verdict": "exact"}}}]}""")
    path = tmp_path / "comparison.json"
    comparison = Comparison(1, {}, [make_run("a", make_result(1))])
    comparison.save_json(path)
    assert json.loads(path.read_text()) == expected
    assert Comparison.load_json(path) == comparison
