"""Validate the parameters of a fit."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from dbscan_gpu.arrays.device_arrays import copy_to_host, is_instance_of
from dbscan_gpu.arrays.scalars import check_count, is_number
from dbscan_gpu.arrays.time_windows import TimeEps, check_time_eps
from dbscan_gpu.errors import ParameterError
from dbscan_gpu.metrics.registry import format_metric_names, resolve_metric
from dbscan_gpu.metrics.spec import MAX_EPS, MIN_EPS, Geometry, MetricSpec
from dbscan_gpu.runtime.dispatch import resolve_device

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")


class Settings(NamedTuple):
    """Validated parameters. `metric` includes `p` and `metric_params`."""

    eps: float
    min_samples: int
    metric: MetricSpec
    algorithm: str
    leaf_size: int
    n_jobs: int | None
    device: str
    min_cluster_size: int | None
    boxsize: Any  # validated against the column count of X, by `check_boxsize`
    progress: bool
    max_cluster_size: int | None = None
    time_eps: TimeEps | None = None
    # If set, differences are measured in these units, and `eps` is 1.
    column_eps: tuple[float, ...] | None = None


def check_settings(
    eps: Any,
    *,
    min_samples: Any = 5,
    metric: Any = "euclidean",
    metric_params: Any = None,
    algorithm: Any = "auto",
    leaf_size: Any = 30,
    p: Any = None,
    n_jobs: Any = None,
    device: Any = "auto",
    min_cluster_size: Any = None,
    boxsize: Any = None,
    progress: Any = False,
    max_cluster_size: Any = None,
    time_eps: Any = None,
) -> Settings:
    """Return the validated parameters, or raise `ParameterError` for the first invalid one."""
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        raise ParameterError("algorithm", f"one of {', '.join(map(repr, ALGORITHMS))}", algorithm)
    if progress not in (False, True):
        raise ParameterError("progress", "True or False", progress)
    column_eps = _check_column_eps(eps)
    settings = Settings(
        check_eps(eps) if column_eps is None else 1.0,
        check_count("min_samples", min_samples),
        resolve_metric(metric, p, metric_params),
        algorithm,
        check_count("leaf_size", leaf_size),
        _check_n_jobs(n_jobs),
        resolve_device(_get_device_name(device)),
        None if min_cluster_size is None else check_count("min_cluster_size", min_cluster_size),
        boxsize,
        bool(progress),
        None if max_cluster_size is None else check_count("max_cluster_size", max_cluster_size),
        check_time_eps(time_eps),
        column_eps,
    )
    if column_eps is not None and not (
        settings.metric.geometry is Geometry.FLAT or settings.metric.is_finite_minkowski
    ):
        names = format_metric_names(lambda spec: spec.geometry is Geometry.FLAT)
        raise ParameterError(
            "metric", f"minkowski or one of {names} when eps has a value for each column", metric
        )
    if max_cluster_size is not None and max_cluster_size < (min_cluster_size or 1):
        expected = f"at least min_cluster_size, {min_cluster_size}"
        raise ParameterError("max_cluster_size", expected, max_cluster_size)
    return settings


def check_eps(eps: Any, name: str = "eps") -> float:
    """Return `eps` as a float from MIN_EPS to MAX_EPS."""
    if is_number(eps):
        # Compared in float32, the limits would overflow; as a float, a huge integer would.
        value = eps if isinstance(eps, int) else float(eps)
        if MIN_EPS <= value <= MAX_EPS:
            return float(value)
    raise ParameterError(name, f"a positive number from {MIN_EPS} to {MAX_EPS}", eps)


def _check_column_eps(eps: Any) -> tuple[float, ...] | None:
    """The values of a sequence `eps`; None for anything else."""
    if type(eps) is float or not (isinstance(eps, list | tuple) or getattr(eps, "ndim", 0) == 1):
        return None
    values = eps if isinstance(eps, list | tuple) else np.asarray(copy_to_host(eps)).tolist()
    return tuple(check_eps(value, "each value of eps") for value in values)


def _check_n_jobs(n_jobs: Any) -> int | None:
    if n_jobs is None:
        return None
    if not is_number(n_jobs, Integral) or n_jobs == 0:
        raise ParameterError("n_jobs", "None or an integer other than 0", n_jobs)
    return int(n_jobs)


def _get_device_name(device: Any) -> Any:
    """The name of a `torch.device`; any other value is returned unchanged."""
    if type(device) is not str and is_instance_of(device, "torch", "device"):
        return "cpu" if device.type == "cpu" else str(device)
    return device
