"""The guards that select a kernel's variant in place of Numba's dispatcher."""

import pickle
from typing import NamedTuple

import numpy as np

from dbscan_gpu_kernels.cpu.jit import kernel
from dbscan_gpu_kernels.cpu.variants import call_kernel


class Halves(NamedTuple):
    first: np.ndarray
    second: np.ndarray | None


class OtherHalves(Halves): ...


@kernel
def read_last_value(halves, scale):
    return halves.first[len(halves.first) - 1] * scale


def test_a_guard_selects_the_variant_that_numba_would():
    values = np.arange(1, 9)
    readonly_values = values.copy()
    readonly_values.flags.writeable = False
    calls = [
        (Halves(values, None), 2),
        (Halves(values, None), 0.5),
        (Halves(values, None), np.float32(0.25)),
        (Halves(values, None), np.uint8(3)),
        (Halves(values.astype(np.float64), None), 2),
        (Halves(values.astype(np.int32), None), 2),
        (Halves(values.astype(np.uint64), None), 2),
        (Halves(readonly_values, None), 2),
        (Halves(values[::2], None), 2),
        (Halves(values, values), 2),
        (Halves(values, values.reshape(2, 4)), 2),
        (Halves(values, values.reshape(2, 4).T), 2),
        (OtherHalves(values, None), 2),
    ]
    for count, (halves, scale) in enumerate(calls * 2, 1):
        assert call_kernel(read_last_value, (halves, scale)) == halves.first[-1] * scale
        assert len(read_last_value.signatures) == min(count, len(calls))


def test_a_guard_accepts_other_arrays_of_the_same_type(monkeypatch):
    assert call_kernel(read_last_value, (Halves(np.ones(3, np.int16), None), 2)) == 2
    monkeypatch.setattr(read_last_value, "compile", None)
    unpickled_values = pickle.loads(pickle.dumps(np.arange(50, dtype=np.int16)))
    assert call_kernel(read_last_value, (Halves(unpickled_values, None), -3)) == -147
