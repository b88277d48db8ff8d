"""Each variant of the kernels is tested before it gets the caller's data."""

from importlib import import_module

import numpy as np
import pytest

from dbscan_gpu import DBSCAN
from dbscan_gpu.errors import DeviceError
from dbscan_gpu.runtime import cost_model, dispatch, gpus, self_test
from dbscan_gpu_kernels.contract import Norm
from dbscan_gpu_kernels.cpu import CpuBackend
from dbscan_gpu_kernels.cuda.program import SearchTraits, list_search_traits
from tests import cuda_emulator

# Between them, these have every value of every trait.
COVERING_TRAITS = [
    SearchTraits(False, Norm.EUCLIDEAN, False, 3),
    SearchTraits(False, Norm.MANHATTAN, True, 2),
    SearchTraits(True, Norm.CHEBYSHEV, False, 1),
    SearchTraits(True, Norm.EUCLIDEAN, True, 4),
    SearchTraits(False, Norm.EUCLIDEAN, False, 5),
    SearchTraits(False, Norm.EUCLIDEAN, False, 5, is_quantised=True),
    SearchTraits(False, Norm.EUCLIDEAN, False, 2, time_dtype="int32"),
    SearchTraits(True, Norm.EUCLIDEAN, True, 5, has_divisors=True, time_dtype="float64"),
    SearchTraits(False, Norm.EUCLIDEAN, False, 5, is_nearest=True),
]


@pytest.fixture
def untested_machine(monkeypatch, tmp_path):
    """A process that has tested no variant. Its known answers have two tree levels."""
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(self_test, "CHAIN_COUNT", 84)
    with cuda_emulator.install_emulator(runs_self_tests=True) as machine:
        gpus.check_cache = type(gpus.check_cache)()
        yield machine


@pytest.fixture
def inject_fault(untested_machine, monkeypatch):
    """Replace a piece of the CUDA source in the variants that contain it."""
    launch = import_module("dbscan_gpu_kernels.cuda.launch")
    read_source = launch.assemble_source

    def clear_kernels():
        launch._get_kernel.cache_clear()
        launch._get_module.cache_clear()

    def replace_source(old, new):
        monkeypatch.setattr(
            launch, "assemble_source", lambda variant: read_source(variant).replace(old, new)
        )
        clear_kernels()

    yield replace_source
    clear_kernels()


@pytest.mark.parametrize("traits", COVERING_TRAITS[:1] + COVERING_TRAITS[4:7], ids=str)
def test_the_known_answer_is_the_cpus_at_full_size(traits):
    assert len(self_test.build_known_answer(traits).space.points) > 32**3
    assert self_test.gives_known_answer(CpuBackend(), traits)


@pytest.mark.parametrize("traits", COVERING_TRAITS, ids=str)
def test_correct_kernels_pass(untested_machine, traits):
    with gpus.activate_device(0):
        gpus.verify_variant(0, traits)
    assert gpus.get_self_test_outcomes([traits]) == [True]


@pytest.mark.parametrize("traits", list_search_traits(), ids=str)
def test_every_known_answer_selects_its_variant(untested_machine, monkeypatch, traits):
    monkeypatch.setattr(self_test, "CHAIN_COUNT", 1380 if traits.axis_count < 5 else 84)
    module_name, tree_name = (
        ("nearest_index", "NearestTree") if traits.is_nearest else ("index", "Tree")
    )
    index = import_module(f"dbscan_gpu_kernels.cuda.{module_name}")
    monkeypatch.setattr(index, "order_rows", lambda space, statistics: None)
    monkeypatch.setattr(index, tree_name, lambda *arguments: None)
    selected = []
    backend = gpus._create_backend(0, selected.append, self_test_traits=traits)
    space = self_test.build_known_answer(traits).space
    backend.build_nearest_index(space, None) if traits.is_nearest else backend.build_index(space)
    assert selected == [traits]


@pytest.mark.parametrize(
    ("old", "new", "traits"),
    [
        ("distance + fabs(difference)", "distance + fabs(difference) / 2", COVERING_TRAITS[1]),
        ("period - fabs(difference)", "period + fabs(difference)", COVERING_TRAITS[3]),
        (
            "other_row) <= predicate.distance_threshold",
            "other_row) < predicate.distance_threshold",
            COVERING_TRAITS[0],
        ),
        ("sum += density.weights[", "sum += 2 * density.weights[", COVERING_TRAITS[0]),
        ("mma_m16n8k32(a, b.y, b.w", "mma_m16n8k32(a, b.w, b.y", COVERING_TRAITS[5]),
        ("sum = state.values[get_lane()]", "sum = 0", COVERING_TRAITS[4]),
        ("<= unsigned(threshold)", "< unsigned(threshold)", COVERING_TRAITS[6]),
        ("reciprocal, quotient)", "reciprocal, quotient) / 2", COVERING_TRAITS[7]),
        ("best_weight = fmax(max_core, length)", "best_weight = max_core", COVERING_TRAITS[-1]),
    ],
    ids=["norm", "period", "tie", "weights", "fragments", "checkpoint", "time", "divisors", "tree"],
)
@pytest.mark.slow
def test_a_wrong_kernel_fails(inject_fault, old, new, traits):
    inject_fault(old, new)
    with gpus.activate_device(0), pytest.raises(DeviceError, match="wrong labels"):
        gpus.verify_variant(0, traits)


def test_a_wrong_variant_falls_back_and_leaves_the_others_usable(inject_fault, monkeypatch):
    monkeypatch.setattr(cost_model, "MIN_GPU_VALUES", 0)
    monkeypatch.setattr(cost_model.JobEstimate, "prefers_gpu", lambda estimate: True)
    monkeypatch.setattr(dispatch, "_warned_reasons", {})
    inject_fault("distance + fabs(difference)", "distance + fabs(difference) / 2")
    X, settings = np.array([[0.0, 0], [0.75, -0.75]]), {"metric": "manhattan", "boxsize": 3}
    with pytest.warns(RuntimeWarning, match="wrong labels"):
        model = DBSCAN(1, min_samples=2, **settings).fit(X)
    assert (model.device_, model.labels_.tolist()) == ("cpu", [-1, -1])
    with pytest.raises(RuntimeError, match="wrong labels"):
        DBSCAN(1, device="cuda", **settings).fit(X)
    assert DBSCAN(1).fit(np.eye(3)).device_ == "cuda:0"


def test_the_float64_variant_is_tested_when_a_phase_moves_to_it(untested_machine):
    X = np.repeat([[0, 0, 0], [np.nextafter(1, 2), 0, 0]], 640, axis=0)
    DBSCAN(1, min_samples=641, device="cuda").fit(X)
    assert gpus.get_self_test_outcomes([SearchTraits(is_exact=True)]) == [True]
