"""Convert reduced distances back to the minimum eps that accepts them."""

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.metrics.spec import Geometry, MetricSpec
from dbscan_gpu.metrics.trigonometry import RADIANS, SINE_COEFFICIENTS
from dbscan_gpu_kernels.contract import EpsConversion, ThresholdRule


def build_eps_conversion(metric: MetricSpec) -> EpsConversion:
    """`metric.compute_threshold`, in the form that kernels take."""
    rule = ThresholdRule.IDENTITY if metric.is_threshold_eps else ThresholdRule.SQUARE
    if metric.geometry is not Geometry.FLAT:
        rule = ThresholdRule.COSINE if metric.sphere is None else ThresholdRule.SPHERE
    return EpsConversion(
        int(rule),
        1.0 if metric.sphere is None else metric.sphere.radius,
        RADIANS.right_angle,
        RADIANS.right_angle_remainder,
        tuple(SINE_COEFFICIENTS),
    )


def compute_min_eps(metric: MetricSpec, distances: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each reduced distance, the minimum eps whose threshold reaches it; 0 and inf stay."""
    from dbscan_gpu_kernels.cpu import convert_to_eps  # Numba is slow to import

    eps_values = distances.copy()
    convert_to_eps(build_eps_conversion(metric), eps_values)
    return eps_values
