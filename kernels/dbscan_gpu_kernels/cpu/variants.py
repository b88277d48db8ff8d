"""Selection of a kernel's compiled variant for its arguments.

Numba's dispatcher encodes the name of every field of every named tuple in each call, which is a
sixth of a small fit. So each variant that it selects gets a *guard*: the memory words of the
argument objects that determine their types. Compiled code compares those with a later call's.
"""

import ctypes
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.emitter import I64, Emitter, define_intrinsic, infer_int64
from dbscan_gpu_kernels.cpu.jit import kernel, to_uint64
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array

# The (offset, mask) of fields in CPython's objects, and in NumPy's `PyArrayObject_fields` and
# `PyArray_Descr`, whose layouts are part of its ABI.
_HEADER_SIZE = object.__basicsize__
_OBJECT_TYPE, _TUPLE_SIZE = (_HEADER_SIZE - 8, -1), (_HEADER_SIZE, -1)
_ARRAY_NDIM, _ARRAY_DTYPE = (_HEADER_SIZE + 8, 2**32 - 1), (_HEADER_SIZE + 40, 0)
# C-contiguous, aligned and writable.
_ARRAY_FLAGS = _HEADER_SIZE + 48, 0x501
# Kind, character code and byte order.
_DTYPE_CODES = _HEADER_SIZE + 8, 0xFFFFFF

MAX_WORDS = 1024


class _Variant(NamedTuple):
    # Per word: the index of the word that holds its object's address, its offset in that object,
    # a mask, and the masked value. Word 0 is the address of the arguments.
    guard: NDArray[np.int64]
    entry_point: Callable[..., Any]


_variants: dict[Any, list[_Variant]] = defaultdict(list)


def call_kernel(dispatcher: Any, arguments: tuple[Any, ...]) -> Any:
    """Return `dispatcher(*arguments)`."""
    check_guard = _load_guard_check()
    for guard, entry_point in _variants[dispatcher]:
        if check_guard(guard, id(arguments)):
            return entry_point(*arguments)
    entry_point = dispatcher.compile(tuple(map(dispatcher.typeof_pyval, arguments)))
    if (new_guard := _build_guard(arguments)) is not None:
        _variants[dispatcher].append(_Variant(new_guard, entry_point))
    return entry_point(*arguments)


def _build_guard(arguments: tuple[Any, ...]) -> NDArray[np.int64] | None:
    """Return None if the type of an argument depends on more than a guard compares."""
    words, rows = [id(arguments)], [(0, 0, 0, 0)]

    def read_word(base: int, offset: int, mask: int) -> int:
        words.append(ctypes.c_int64.from_address(words[base] + offset).value)
        rows.append((base, offset, mask, words[-1] & mask))
        return len(words) - 1

    def add_object(value: Any, base: int) -> bool:
        read_word(base, *_OBJECT_TYPE)
        if isinstance(value, tuple):
            read_word(base, *_TUPLE_SIZE)
            return all(
                add_object(item, read_word(base, tuple.__basicsize__ + 8 * index, 0))
                for index, item in enumerate(value)
            )
        if type(value) is np.ndarray:
            read_word(base, *_ARRAY_NDIM)
            read_word(base, *_ARRAY_FLAGS)
            read_word(read_word(base, *_ARRAY_DTYPE), *_DTYPE_CODES)
            return value.flags.c_contiguous and value.dtype.kind in "biuf"
        if type(value) is int:  # a larger one makes the int64 variant raise OverflowError
            return value.bit_length() < 64
        return value is None or isinstance(
            value, bool | float | np.bool_ | np.floating | np.integer
        )

    return np.array(rows) if add_object(arguments, 0) and len(rows) <= MAX_WORDS else None


@define_intrinsic(infer_int64)
def _load_word(emitter: Emitter, address: Any) -> Any:
    return emitter.load(emitter.inttoptr(address, I64.as_pointer()))


@kernel
def _check_guard(guard: NDArray[np.int64], address: int) -> bool:
    """An object's type and size come first, so no word is read from outside an object."""
    words = allocate_stack_array(MAX_WORDS, np.int64)
    words[0] = address
    for index in range(1, len(guard)):
        word = words[index] = _load_word(words[to_uint64(guard[index, 0])] + guard[index, 1])
        if word & guard[index, 2] != guard[index, 3]:
            return False
    return True


@cache
def _load_guard_check() -> Any:
    dispatcher: Any = _check_guard
    return dispatcher.compile(tuple(map(dispatcher.typeof_pyval, (np.zeros((1, 4), np.int64), 0))))
