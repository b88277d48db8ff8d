"""`make gpu-check`, rehearsed, so that it does not fail on its first real card."""

import json
import os
import sys
from types import SimpleNamespace

import pytest

from dbscan_gpu.errors import DeviceError
from dbscan_gpu.runtime import gpus
from dbscan_gpu.runtime.cost_model import COSTS
from tests.cuda_emulator import install_emulator
from tests.gpu_check import __main__ as check
from tests.gpu_check import costs, steps

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def machine(monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    with install_emulator() as machine:
        yield machine


def collect_records(step, *arguments):
    records = json.loads(json.dumps(list(step(*arguments, True))))
    assert all(record.get("ok", True) for record in records), records
    return records


def run_check(monkeypatch, tmp_path, *arguments):
    output = tmp_path / "report.json"
    monkeypatch.setattr(sys, "argv", ["", "--rehearse", "--output", str(output), *arguments])
    return check.main(), json.loads(output.read_text())


@pytest.mark.parametrize("kind", steps.TARGETS)
def test_a_target_is_timed_by_phase_and_compared(kind):
    _, gpu, cpu = collect_records(steps.measure_target, kind)
    assert list(gpu["gpu_phases_ms"]) == list(cpu["cpu_phases_ms"])
    assert gpu["gpu_kernels_ms"]["mark_cores"] > 0
    assert gpu["device_bytes_a_point"] > 0
    assert cpu["ok"]


def test_spanning_trees_are_timed_and_compared():
    records = collect_records(steps.measure_spanning_trees)
    assert records
    assert all(record["gpu_tree_ms"] > 0 for record in records[::2])
    assert all(record["gpu_hdbscan_ms"] > 0 for record in records[1::2])


def test_every_constant_of_the_cost_model_is_measured():
    *fits, constants = collect_records(costs.measure_costs)
    assert all("1" in fit["cpu_ms_by_threads"] for fit in fits)
    assert {*constants, *collect_records(costs.measure_startup)[-1]} == set(COSTS._fields)


def test_a_variant_that_fails_its_self_test_is_named(monkeypatch):
    def verify_variant(device_index, traits):
        if traits.is_quantised and traits.is_exact:
            raise DeviceError("wrong labels")

    monkeypatch.setattr(gpus, "verify_variant", verify_variant)
    (record,) = steps.verify_variants(True)
    assert (record["ok"], len(record["faults"])) == (False, 1)
    assert "is_quantised=True" in record["faults"][0]


def test_a_wrong_label_fails_the_races(monkeypatch):
    assert len(collect_records(steps.repeat_race_prone_fits)) == len(steps.RACE_PRONE)
    right = steps.compute_labels
    monkeypatch.setattr(
        steps, "compute_labels", lambda *given: right(*given) + (given[2] == "cuda")
    )
    assert not next(steps.repeat_race_prone_fits(True))["ok"]


def test_an_installed_peer_is_timed_and_a_broken_one_skipped(monkeypatch):
    def create_competitor(name, prepare_call):
        return SimpleNamespace(
            name=name,
            module_name="math",
            prepare_call=prepare_call,
            device="cuda",
            is_dbscan_gpu=False,
        )

    competitors = {
        1: create_competitor("good", lambda module, workload: list),
        2: create_competitor("broken", None),
    }
    monkeypatch.setattr(steps, "IMPLEMENTATIONS", competitors)
    good, broken = collect_records(steps.time_competitors)
    assert {"our_ms", "competitor_ms"} <= set(good)
    assert "skipped" in broken


def test_what_compute_sanitizer_finds_fails_the_report(monkeypatch, tmp_path):
    program = tmp_path / "compute-sanitizer"
    program.write_text('#!/bin/sh\n[ $2 = memcheck ] || exit 1\nshift 5\nexec "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    failed, report = run_check(monkeypatch, tmp_path, "machine", "sanitizer")
    assert failed
    assert report["steps"]["machine"]["status"] == "passed"
    tools = report["steps"]["sanitizer"]["records"]
    assert [tool["ok"] for tool in tools] == [True, False, False, False]


def test_a_step_is_killed_at_its_timeout(monkeypatch, tmp_path):
    monkeypatch.setitem(check.STEPS, "contract", 0)
    failed, report = run_check(monkeypatch, tmp_path, "contract")
    assert failed
    assert report["steps"]["contract"]["status"] == "timed out"
