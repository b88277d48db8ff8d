"""NVRTC compiles the kernels as CuPy would ask it to, and none spills registers.

By default a few builds cover every kernel and macro value on every architecture. With
NVRTC_ALL=1, every variant is compiled for each.
"""

import os
import re
from itertools import product

import pytest

from dbscan_gpu_kernels.cuda import program

pytestmark = pytest.mark.slow

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs the cuda12 or cuda13 extra")

ARCHITECTURES = (75, 90, 120)
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")


def select_covering_builds(builds):
    def list_traits(build):
        variant, architecture = build
        return set(product(variant.files + variant.macros, [architecture]))

    missing = set().union(*map(list_traits, builds))
    while missing:
        best = max(builds, key=lambda build: len(list_traits(build) & missing))
        missing -= list_traits(best)
        yield best


def count_spills(text, architecture):
    """The bytes that each function spills. Fails on any error or warning."""
    options = (*program.OPTIONS, *CUPY_OPTIONS, f"-arch=sm_{architecture}", "--ptxas-options=-v")
    if nvrtc.nvrtcVersion()[1:] >= (12, 9):
        options += ("--no-cache",)  # a cached build has no log
    _, compiled = nvrtc.nvrtcCreateProgram(text.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(compiled, len(options), [o.encode() for o in options])
    log = bytes(nvrtc.nvrtcGetProgramLogSize(compiled)[1])
    nvrtc.nvrtcGetProgramLog(compiled, log)
    nvrtc.nvrtcDestroyProgram(compiled)
    log = log.decode()
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    assert "warning" not in log, log
    actual = re.findall(r"properties for (\w+)\n.*?(\d+) bytes spill stores", log)
    assert len(actual) >= text.count("__global__") > 0, log
    return {name: int(size) for name, size in actual if int(size)}


VARIANTS = [program.COMMON, *map(program.get_search_variant, program.list_search_traits())]
BUILDS = list(product(VARIANTS, ARCHITECTURES))


@pytest.mark.parametrize(
    ("variant", "architecture"),
    BUILDS if os.environ.get("NVRTC_ALL") else list(select_covering_builds(BUILDS)),
    ids=str,
)
def test_kernels_compile_without_spills(variant, architecture):
    assert count_spills(program.assemble_source(variant), architecture) == {}


def test_a_spill_is_noticed():
    crowded = """extern "C" __global__ void __launch_bounds__(1024, 2) crowded(volatile float* x) {
      float held[64];
      _Pragma("unroll") for (int i = 0; i < 64; ++i) held[i] = x[i];
      _Pragma("unroll") for (int i = 0; i < 64; ++i) x[i] = held[63 - i];
    }"""
    assert list(count_spills(crowded, 90)) == ["crowded"]
