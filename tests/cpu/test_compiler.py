"""The kernel compiler gives the results of the Python interpreter."""

from itertools import product
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core.caching import NullCache
from numba.core.errors import TypingError
from numba.core.registry import cpu_target

from dbscan_gpu_kernels.cpu.jit import inline, inline_fastmath, kernel
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array
from tests.cpu.processes import run_script

BIT_COUNT = 31


def create_kernel(function):
    """The cache's digest does not cover this file, so a cached kernel could be stale."""
    dispatcher = kernel(function)
    dispatcher._cache = NullCache()
    return dispatcher


def swap_in_loop(first, second):
    for _ in range(first):
        first, second = second, first + second
    return first, second


def exit_nested_loops(first, second):
    total = 0
    for outer in range(first, -3, -1):
        for inner in range(second):
            if inner == outer:
                continue
            if total > 40:
                return -total
            if inner > 3:
                break
            total += outer * inner
        else:
            total += 1
    return total


def assign_conditionally(first, second):
    if first > 2:
        value = second
    while second > 0 and first > 2:
        value, second = value + 0.5, second - 1
    return value if first > 2 else -1.0


def apply_operators(first, second):
    return (
        (first - 4) // (second + 1),
        -first % 3,
        first**2,
        first in (1, second),
        0 < first < second,
    )


def apply_builtins(first, second):
    return min(first, second, 3), max(first, 2.5), int(-first / 2), int(first > second)


def fold_constants(first, second):
    shift = BIT_COUNT - 1
    mask = 2 ** (2 * BIT_COUNT) - 1
    shift = shift + first
    return mask - (1 << shift), shift - 1, 3 * BIT_COUNT + second


@pytest.mark.parametrize(
    "function",
    [
        swap_in_loop,
        exit_nested_loops,
        assign_conditionally,
        apply_operators,
        apply_builtins,
        fold_constants,
    ],
)
def test_scalar_code_matches_the_interpreter(function):
    compiled = create_kernel(function)
    for arguments in product(range(7), repeat=2):
        assert compiled(*arguments) == function(*arguments)


@inline
def find_first_multiple(start, divisor=3):
    for value in range(start, 10):
        if value % divisor == 0:
            return value
    return -1


def test_inlined_calls_keep_separate_variables():
    def call_repeatedly(start):
        value = find_first_multiple(start)
        return value, find_first_multiple(find_first_multiple(value + 1, divisor=4)), value

    compiled = create_kernel(call_repeatedly)
    assert [compiled(start) for start in (1, 4, 7)] == [(3, 6, 3), (6, 9, 6), (9, 0, 9)]


@pytest.mark.parametrize(
    "select_view", [np.ascontiguousarray, np.asfortranarray, lambda array: array[::-1, ::2]]
)
def test_indexing_matches_numpy(select_view):
    def move_item(array, row, column):
        array[0, 1] = array[row, column] + array[row][-1]
        array[row, column] = array.shape[-1] + array.size

    compiled = create_kernel(move_item)
    for index in [(1, 2), (-1, -2)]:
        actual, expected = (select_view(np.arange(24).reshape(4, 6)) for _ in range(2))
        compiled(actual, *index)
        move_item(expected, *index)
        np.testing.assert_array_equal(actual, expected)


class Fields(NamedTuple):
    flag: bool
    absent: None
    values: np.ndarray
    pair: tuple
    scale: np.float32


def test_a_frame_passes_every_kind_of_argument():
    def read_fields(fields, number, flags, default=7):
        small, large = fields.pair
        absent = 1 if fields.absent is None else 0
        return (
            fields.flag,
            absent,
            fields.values[1],
            small,
            large,
            fields.scale,
            number,
            flags[1],
            default,
        )

    fields = Fields(True, None, np.array([1.5, 2.5]), (np.int8(-3), 2**64 - 1), np.float32(0.25))
    arguments = fields, 2 + 3j, np.array([True, False])
    assert create_kernel(read_fields)(*arguments) == read_fields(*arguments)


def test_a_frame_rejects_other_arguments():
    with pytest.raises(TypeError, match="cannot take an argument of type unicode_type"):
        create_kernel(lambda text: 0)("text")


@inline
def create_filled_array(value):
    array = allocate_stack_array(4, np.int64)
    for index in range(array.size):
        array[index] = value + index
    return array


def test_each_call_site_has_its_own_stack_array():
    def read_arrays(value, index):
        first, second = create_filled_array(value), create_filled_array(-value)
        return first[index], second[index]

    assert create_kernel(read_arrays)(10, 2) == (12, -8)


@inline
def subtract_exactly(first, second):
    return first - second


@inline_fastmath
def multiply_approximately(first, second):
    return subtract_exactly(first, second) * second


def test_fastmath_applies_to_neither_callees_nor_the_caller():
    compiled = create_kernel(lambda first, second: multiply_approximately(first, second) + first)
    assert compiled(5.0, 2.0) == 11.0
    instructions = compiled.inspect_llvm(compiled.signatures[0]).splitlines()
    (fastmath_instruction,) = (line for line in instructions if " reassoc " in line)
    assert " fmul " in fastmath_instruction


@inline
def check_positive(value):
    if value <= 0:
        raise ValueError("value must be positive")
    return value


def test_an_exception_leaves_an_inlined_call():
    compiled = create_kernel(lambda value: check_positive(value) + 1)
    with pytest.raises(ValueError, match="value must be positive"):
        compiled(0)
    assert compiled(1) == 2


def test_a_kernel_can_call_another():
    add_one = create_kernel(lambda value: value + 1)
    assert add_one(1) == 2
    assert create_kernel(lambda value: 2 * add_one(value))(3) == 8


def test_a_typing_error_names_the_line_in_the_callee():
    with pytest.raises(TypingError, match="return first - second"):
        create_kernel(lambda value: subtract_exactly(value, None))(1)


def test_other_numba_functions_still_allocate_and_raise():
    assert create_kernel(lambda value: min(1, value) // value)(0) == 0
    divide = numba.njit(lambda value: np.ones(3).size // min(1, value))
    assert divide(2) == 3
    with pytest.raises(ZeroDivisionError):
        divide(0)


def test_code_is_generated_outside_the_callback_that_would_ignore_an_interrupt(monkeypatch):
    engine, generated_modules = cpu_target.target_context.codegen()._engine._ee, []
    assert create_kernel(lambda value: value)(1) == 1  # also compiles Numba's runtime
    monkeypatch.setattr(
        engine, "_object_cache_notify", lambda module, _: generated_modules.append(module)
    )
    assert create_kernel(lambda value: value + 1)(1) == 2
    assert not generated_modules
    assert numba.njit(lambda value: value + 1)(1) == 2
    assert generated_modules


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expression", "expected"), [("values[1]", "4 False"), ("np.argmin(values)", "1 True")]
)
def test_further_registries_load_only_on_demand(expression, expected):
    script = f"""
        import sys, numba
        from dbscan_gpu_kernels.cpu.jit import kernel
        print(kernel(lambda values: {expression})(np.array([5, 4])))
        print("numba.np.arraymath" in sys.modules)
        print(numba.njit(lambda: np.argmax(np.arange(3)) + len(str(10)))())
    """
    assert run_script(script) == [*expected.split(), "4"]
