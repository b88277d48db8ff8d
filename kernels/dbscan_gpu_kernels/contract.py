"""The interface between the library and a backend.

A *row* is a point's index in the caller's array. A *position* is its index in the backend's sorted
order. Arrays that a backend returns are on its device; arrays passed to it may also be on the host.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

# A NumPy or CuPy array.
type Array = Any

# Called on the calling thread with the completed fraction of the current phase.
type ProgressCallback = Callable[[float], None]

NOISE = -1

# Rows and positions are int32; the margin allows for padding the last nodes of a tree.
MAX_ROWS = 2**31 - 2**12


# Opposite unit vectors have a reduced distance of 4 up to rounding, so this accepts every pair.
ALL_PAIRS_THRESHOLD = 5.0


class Norm(IntEnum):
    """How per-column differences are combined into the *reduced distance* of two points."""

    EUCLIDEAN = 0  # the sum of squares
    MANHATTAN = 1  # the sum of absolute values
    CHEBYSHEV = 2  # the maximum absolute value


_EUCLIDEAN = Norm.EUCLIDEAN


class TimeWindow(NamedTuple):
    """Two points are never neighbours if their times differ by more than `threshold`.

    The difference of integers is exact, and that of floats is rounded to float64.
    """

    # (n,) int32, which is fastest, int64 or finite float64, C-contiguous. Never written to.
    times: Array
    # Not negative, finite, and representable in the dtype of `times`.
    threshold: int | float


class Space(NamedTuple):
    """Points and their neighbour predicate.

    The *exact predicate*: two points are neighbours if their reduced distance, accumulated in
    float64 in column order with no fused multiply-add, is at most `distance_threshold`.
    """

    # (n, d) float32 or float64, C-contiguous, with 1 <= n <= MAX_ROWS. Never written to.
    points: Array
    norm: Norm
    distance_threshold: float
    # (d,) on the host. Coordinates lie in [0, period); a difference is min(|d|, period - |d|).
    # An infinite period leaves its column open: it may hold any coordinate.
    periods: NDArray[np.float64] | None = None
    # (n,) int32 codes in [0, n). Points with different codes are never neighbours.
    groups: Array | None = None
    # (n,) float64: the Euclidean length of each row, or 1 for a zero row. If given, a coordinate is
    # float64(points[row, column]) / lengths[row].
    lengths: Array | None = None
    # (d,) on the host, from 1e-150 to 1e150. Each difference, once wrapped, is divided by that of
    # its column. If given, `distance_threshold` is 1.
    divisors: NDArray[np.float64] | None = None
    time_window: TimeWindow | None = None

    @property
    def radius(self) -> float:
        """The search radius: `distance_threshold` as a distance, to within rounding."""
        threshold = self.distance_threshold
        return math.sqrt(threshold) if self.norm == _EUCLIDEAN else threshold


class Density(NamedTuple):
    """A point is core when its neighbours' weights sum to at least `threshold`.

    With `has_negative_weights`, no sum of weights overflows int64, in any order. Without it, no
    sum of up to 64 values of at most `threshold` does.
    """

    threshold: int
    # (n,) int64 by row, or None for all ones. If none is negative, each is at most `threshold`.
    weights: Array | None = None
    # Whether any weight is negative, in which case a sum must not stop early at `threshold`.
    has_negative_weights: bool = False


class Components(NamedTuple):
    """The connected components of the core points, with ids 0, 1, ... in no particular order."""

    # (n,) int32 by position; NOISE for a point that is not core.
    ids: Array
    # (component count,) int32: the minimum row of each component.
    first_rows: Array


class Labelling(NamedTuple):
    """The clustering result, indexed by row."""

    labels: Array  # (n,) int64
    is_core: Array  # (n,) bool


class ThresholdRule(IntEnum):
    """How eps becomes the threshold on reduced distances."""

    IDENTITY = 0
    SQUARE = 1
    COSINE = 2  # 2 * eps; from eps = 2, ALL_PAIRS_THRESHOLD
    SPHERE = 3  # the squared chord of eps / radius; from pi, ALL_PAIRS_THRESHOLD


class EpsConversion(NamedTuple):
    """The threshold as a function of eps, which kernels invert.

    The *length* of a pair is the minimum eps whose threshold reaches its reduced distance.
    """

    rule: int
    # For SPHERE: its radius, pi / 2 as a sum, and the polynomial of (sin(x) - x) / x^3 in x^2.
    radius: float
    right_angle: float
    right_angle_remainder: float
    sine_coefficients: tuple[float, ...]


class Neighbours(NamedTuple):
    """Each query's nearest points, ascending by (distance, row)."""

    distances: Array  # (query count, k) float64, in the units of eps
    rows: Array  # (query count, k) int32


class WeightedEdges(NamedTuple):
    """Edges between rows."""

    first_rows: Array  # int32
    second_rows: Array  # int32
    weights: Array  # float64


class Index(Protocol):
    """A spatial index. Each phase may be skipped, and none modifies its arguments."""

    @property
    def rows(self) -> Array:
        """(n,) int32: the row at each position."""

    def mark_cores(self, density: Density) -> Array:
        """Return (n,) bool by position: whether each point is core."""

    def link_cores(self, is_core: Array) -> Components:
        """Return the connected components of the points that `is_core` marks by position."""

    def attach_borders(self, component_ids: Array, cluster_labels: Array) -> Labelling:
        """Label each core point by its component, and each border point by its core neighbours.

        `component_ids` is as `Components.ids`. `cluster_labels` maps each id to a non-negative
        int32. A border point takes the minimum label of its core neighbours.
        """


class NearestIndex(Protocol):
    """A spatial index for searches without a radius. Distances are lengths: see `EpsConversion`."""

    def compute_kth_distances(self, k: int) -> Array:
        """Return (n,) float64 by row: the distance to the k-th nearest row, for k up to n."""

    def find_neighbours(self, k: int, query_count: int | None) -> Neighbours:
        """Search every row among all rows, or the first `query_count` among k or more others."""

    def find_tree_edges(self, core_distances: Array, alpha: float) -> WeightedEdges:
        """Return the minimum spanning tree, ascending by (weight, first row, second row).

        The first row of an edge is its lower. Its weight is the maximum of its length / `alpha` and
        the `core_distances` of its rows, and that order also breaks ties between trees.
        """


class Backend(Protocol):
    """A device, and the kernels that run on it."""

    @property
    def name(self) -> str:
        """Either "cpu" or "cuda:N"."""

    @property
    def xp(self) -> Any:
        """The array namespace: NumPy or CuPy."""

    def compute_row_lengths(self, points: Array) -> Array:
        """Return (n,) float64 Euclidean lengths, with the squares summed in column order."""

    def build_index(self, space: Space, report_progress: ProgressCallback | None = None) -> Index:
        """Index the points; raise `NonFiniteError` for the first row that is not finite."""

    def build_nearest_index(
        self,
        space: Space,
        conversion: EpsConversion,
        report_progress: ProgressCallback | None = None,
    ) -> NearestIndex:
        """As `build_index`, for a `space` without groups. Its threshold is ignored."""
