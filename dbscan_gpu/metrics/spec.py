"""What the rest of the library may know about a metric."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from dbscan_gpu.metrics.trigonometry import RADIANS, AngleUnit, compute_sine_cosine
from dbscan_gpu_kernels.contract import ALL_PAIRS_THRESHOLD, Norm

# The `metric` parameter: a name or a distance function.
type Metric = str | Callable[..., float]

# The square of an eps in this range neither underflows nor overflows.
MIN_EPS, MAX_EPS = 1e-150, 1e150


class Geometry(Enum):
    """How the rows of X become coordinates."""

    FLAT = auto()  # as they are; the distance is a norm of their differences
    COSINE = auto()  # scaled to unit length
    SPHERE = auto()  # (latitude, longitude) becomes a unit vector
    PRECOMPUTED = auto()  # X holds distances, not coordinates
    GENERAL = auto()  # as they are; the distance is any function of two rows


class EdgeMethod(Enum):
    """The search of the edge backend that serves a GENERAL metric."""

    CDIST = auto()  # SciPy's function of the same name, on all pairs
    CALLABLE = auto()
    BALL_TREE = auto()  # needs the triangle inequality
    MINKOWSKI = auto()
    STANDARDIZED_EUCLIDEAN = auto()
    MAHALANOBIS = auto()
    JACCARD = auto()
    BRAY_CURTIS = auto()


class Sphere(NamedTuple):
    """The units of a SPHERE metric."""

    # In the unit of eps.
    radius: float
    angle_unit: AngleUnit
    max_latitude: float
    # For the error about a latitude beyond `max_latitude`.
    latitude_range: str
    latitude_advice: str


@dataclass(frozen=True)
class MetricSpec:
    """A metric and its parameters. Code outside `metrics` tests these fields, never the name."""

    # For messages, and for SciPy and scikit-learn.
    name: str
    geometry: Geometry = Geometry.GENERAL
    # None if there is no tree kernel.
    norm: Norm | None = None
    # 2 if eps is the square of a Euclidean distance.
    eps_exponent: int = 1
    eps_unit: str = ""
    # Set if and only if the geometry is SPHERE.
    sphere: Sphere | None = None
    accepts_sparse: bool = False

    edge_method: EdgeMethod = EdgeMethod.CDIST
    # Set if and only if the edge method is CALLABLE.
    function: Callable[..., float] | None = None
    # A GENERAL metric that depends only on the differences of coordinates.
    is_translation_invariant: bool = False
    # It depends only on whether each difference is zero.
    tests_equality_only: bool = False

    parameters: Mapping[str, Any] = field(default_factory=dict)
    # The valid keys of `parameters`; None leaves them to the distance function.
    accepted_parameters: tuple[str, ...] | None = None
    # One of these keys must be in `parameters`.
    required_parameters: tuple[str, ...] = ()

    @property
    def argument(self) -> Metric:
        """The value of a `metric` parameter that selects this metric."""
        return self.name if self.function is None else self.function

    @property
    def is_threshold_eps(self) -> bool:
        """Whether `compute_threshold` returns eps unchanged."""
        return self.norm != Norm.EUCLIDEAN or self.eps_exponent == 2

    @property
    def is_finite_minkowski(self) -> bool:
        """Whether this is a Minkowski metric without a tree kernel, whose p is finite."""
        is_minkowski = self.edge_method is EdgeMethod.MINKOWSKI
        return is_minkowski and bool(self.parameters.get("p", math.inf) < math.inf)

    def compute_threshold(self, eps: Any) -> Any:
        """The maximum reduced distance of two neighbours, for one eps or a NumPy array of them."""
        if self.geometry is Geometry.COSINE:
            return np.where(eps < 2, 2 * eps, ALL_PAIRS_THRESHOLD)
        if self.sphere is not None:
            angle = eps / self.sphere.radius
            chord = 2 * compute_sine_cosine(np.minimum(angle, math.pi) / 2, RADIANS)[0]
            return np.where(angle < math.pi, chord * chord, ALL_PAIRS_THRESHOLD)
        return eps if self.is_threshold_eps else eps * eps

    def estimate_eps(self, thresholds: Any) -> Any:
        """The inverse of `compute_threshold`, up to rounding."""
        if self.geometry is Geometry.COSINE:
            return thresholds / 2
        if self.sphere is not None:
            return 2 * self.sphere.radius * np.arcsin(np.minimum(np.sqrt(thresholds) / 2, 1))
        return thresholds if self.is_threshold_eps else np.sqrt(thresholds)
