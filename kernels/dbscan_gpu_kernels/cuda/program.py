"""The CUDA source text, in every variant that is compiled. This module does not need CuPy."""

import re
from functools import cache
from importlib.resources import files
from itertools import product, starmap
from typing import NamedTuple

from dbscan_gpu_kernels.contract import Norm, Space

OPTIONS = ("--std=c++17",)

BLOCK_THREADS = 128

# Points of up to this many stored axes are held in registers.
MAX_REGISTER_AXES = 4

# The minimums are estimates of where codes repay their cost. With more columns, int32 overflows.
QUANTISED_COLUMNS = range(12, 2**15 + 1)
MIN_QUANTISED_ROWS = 2**11

# The leaves that a warp of the all-pairs filter compares with a sibling group.
FILTER_ROW_LEAVES = 2

# The C type of each dtype that a `TimeWindow` may hold.
TIME_TYPES = {"int32": "int", "int64": "i64", "float64": "double"}


class Variant(NamedTuple):
    """Source files, and the macros that they are compiled with."""

    files: tuple[str, ...]
    macros: tuple[tuple[str, int | str], ...] = ()

    def __str__(self) -> str:
        return "-".join(f"{name}={value}" for name, value in self.macros).lower() or self.files[0]


# The kernels that never see stored coordinates.
COMMON = Variant(("rows.cu", "order.cu", "nodes.cu", "union_find.cu"))


class SearchTraits(NamedTuple):
    """What the kernels that build and search a tree are compiled for."""

    is_exact: bool = False  # the tree stores float64, and otherwise float32
    norm: Norm = Norm.EUCLIDEAN
    is_periodic: bool = False
    axis_count: int = 3  # MAX_REGISTER_AXES + 1 stands for any greater count
    is_quantised: bool = False
    has_divisors: bool = False
    time_dtype: str = ""  # a key of TIME_TYPES, or empty for no time window
    is_nearest: bool = False  # nearest neighbours and the spanning tree, in place of DBSCAN


def can_quantise(space: Space) -> bool:
    """Whether the metric and the shape of `space` allow 8-bit codes."""
    row_count, column_count = space.points.shape
    is_euclidean = space.norm == Norm.EUCLIDEAN and space.periods is None and space.divisors is None
    return is_euclidean and row_count >= MIN_QUANTISED_ROWS and column_count in QUANTISED_COLUMNS


def predict_traits(space: Space) -> SearchTraits:
    """Return the traits that `space` selects unless its values need float64 or defeat codes."""
    axis_count = min(space.points.shape[1] + (space.groups is not None), MAX_REGISTER_AXES + 1)
    is_periodic = space.periods is not None
    time_dtype = "" if space.time_window is None else space.time_window.times.dtype.name
    has_divisors = space.divisors is not None
    return SearchTraits(
        False, space.norm, is_periodic, axis_count, can_quantise(space), has_divisors, time_dtype
    )


@cache
def get_search_variant(traits: SearchTraits) -> Variant:
    """Return the kernels that build and search a tree."""
    macros = (
        ("REAL", "double" if traits.is_exact else "float"),
        ("NORM", traits.norm.name),
        ("PERIODIC", int(traits.is_periodic)),
        ("AXES", traits.axis_count if traits.axis_count <= MAX_REGISTER_AXES else 0),
        ("QUANTISED", int(traits.is_quantised)),
        ("DIVIDED", int(traits.has_divisors)),
        ("TIMED", int(bool(traits.time_dtype))),
        ("TIME", TIME_TYPES.get(traits.time_dtype, "void")),
    )
    if traits.is_nearest:
        return Variant(("tree.cu", "neighbours.cu", "boruvka.cu"), (*macros, ("NEAREST", 1)))
    sources = ("tree.cu", "cores.cu", "link.cu", "borders.cu")
    return Variant((*sources, "quantisation.cu") if traits.is_quantised else sources, macros)


def list_search_traits() -> list[SearchTraits]:
    """Return every DBSCAN combination without divisors or times, and a sample of the others."""
    flags, axis_counts = (False, True), range(1, MAX_REGISTER_AXES + 2)
    plain = starmap(SearchTraits, product(flags, Norm, flags, axis_counts))
    quantised = (
        SearchTraits(flag, axis_count=axis_counts[-1], is_quantised=True) for flag in flags
    )
    extended = (
        SearchTraits(
            is_exact, Norm.EUCLIDEAN, True, axis_count, has_divisors=True, time_dtype=time_dtype
        )
        for is_exact, axis_count, time_dtype in product(flags, axis_counts[-2:], TIME_TYPES)
    )
    timed = SearchTraits(axis_count=axis_counts[-1], is_quantised=True, time_dtype="int32")
    nearest = (
        SearchTraits(is_exact, norm, is_periodic, axis_count, is_nearest=True)
        for is_exact, norm, is_periodic, axis_count in (
            *product(flags, [Norm.EUCLIDEAN], [False], (2, 3, axis_counts[-1])),
            (False, Norm.MANHATTAN, True, 4),
            (True, Norm.CHEBYSHEV, True, 1),
        )
    )
    return [*plain, *quantised, *extended, timed, *nearest]


def assemble_source(variant: Variant) -> str:
    """Return the source with its headers inlined, since CuPy's cache ignores included files."""
    macros = [
        ("BLOCK_THREADS", BLOCK_THREADS),
        ("FILTER_ROW_LEAVES", FILTER_ROW_LEAVES),
        *((norm.name, norm.value) for norm in Norm),
    ]
    definitions = [f"#define {name} {value}\n" for name, value in (*macros, *variant.macros)]
    included: set[str] = set()
    return "".join([*definitions, *(_expand_includes(name, included) for name in variant.files)])


def _expand_includes(name: str, included: set[str]) -> str:
    if name in included:
        return ""
    included.add(name)
    text = (files("dbscan_gpu_kernels") / "cuda" / name).read_text(encoding="utf-8")
    text = text.replace("#pragma once\n", "")
    return re.sub(r'#include "(.+)"\n', lambda match: _expand_includes(match[1], included), text)
