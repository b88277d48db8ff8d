"""The benchmarked DBSCAN implementations, each with its fastest settings and native input type."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.workloads import Workload

# The timed call. It returns the labels and the core indices (None if they are unavailable).
type FitCall = Callable[[], tuple[Any, Any]]

DBSCAN_GPU_NAMES = {"cpu": "ours", "cuda": "ours-cuda"}
BASELINE_NAME = "scikit-learn"
# As in "ours@49889c2", the name of dbscan_gpu at that commit.
COMMIT_SEPARATOR = "@"


def is_dbscan_gpu_name(name: str) -> bool:
    return name.partition(COMMIT_SEPARATOR)[0] in DBSCAN_GPU_NAMES.values()


@dataclass(frozen=True)
class Implementation:
    name: str
    distribution: str
    module_name: str
    # Takes the imported module, converts the input and returns the call. Not timed.
    prepare_call: Callable[[Any, Workload], FitCall]
    column_counts: range = range(1, 2**31)
    metrics: tuple[str, ...] | None = ("euclidean",)  # None supports every metric
    device: str = "cpu"
    # Prepended to `sys.path` in the implementation's process.
    import_paths: tuple[str, ...] = ()

    @property
    def is_dbscan_gpu(self) -> bool:
        return is_dbscan_gpu_name(self.name)

    def supports_workload(self, workload: Workload) -> bool:
        supports_metric = self.metrics is None or workload.metric in self.metrics
        return supports_metric and workload.points.shape[1] in self.column_counts


def _prepare_dbscan_gpu(module: Any, workload: Workload, device: str = "cpu") -> FitCall:
    points = workload.points if device == "cpu" else import_module("cupy").asarray(workload.points)
    parameters = {"min_samples": workload.min_samples, "metric": workload.metric, "device": device}
    return lambda: module.dbscan(points, workload.eps, **parameters)[::-1]


def _prepare_scikit_learn(module: Any, workload: Workload, dtype: type = np.float64) -> FitCall:
    points: Any = workload.points.astype(dtype)
    # n_jobs=-1 is slower on small inputs, and for cosine, where BLAS already uses every core.
    n_jobs = -1 if len(points) > 5000 and workload.metric != "cosine" else None

    def run_fit() -> tuple[Any, Any]:
        model = module.DBSCAN(
            workload.eps, min_samples=workload.min_samples, metric=workload.metric, n_jobs=n_jobs
        ).fit(points)
        return model.labels_, model.core_sample_indices_

    return run_fit


def _prepare_scikit_learn_float32(module: Any, workload: Workload) -> FitCall:
    """Use the scikit-learn interface, with float32 input if the conversion is lossless."""
    is_lossless = np.array_equal(workload.points.astype(np.float32), workload.points)
    return _prepare_scikit_learn(module, workload, np.float32 if is_lossless else np.float64)


def _prepare_dbscan(module: Any, workload: Workload) -> FitCall:
    points = workload.points.astype(np.float64)
    return lambda: (module.DBSCAN(points, workload.eps, workload.min_samples)[0], None)


def _prepare_dbscan_torch(module: Any, workload: Workload, device: str = "cpu") -> FitCall:
    points = import_module("torch").from_numpy(workload.points.astype(np.float32)).to(device)
    return lambda: (module.dbscan2d(points, workload.eps, workload.min_samples), None)


def _prepare_open3d(module: Any, workload: Workload) -> FitCall:
    points = module.utility.Vector3dVector(workload.points.astype(np.float64))
    cloud = module.geometry.PointCloud(points)
    return lambda: (cloud.cluster_dbscan(workload.eps, workload.min_samples), None)


def _prepare_cuml(module: Any, workload: Workload, algorithm: str = "brute") -> FitCall:
    points = import_module("cupy").asarray(workload.points, dtype=np.float32)
    model = module.DBSCAN(
        eps=workload.eps,
        min_samples=workload.min_samples,
        metric=workload.metric,
        algorithm=algorithm,
        calc_core_sample_indices=False,
    )
    return lambda: (model.fit_predict(points, out_dtype="int64"), None)


# (distribution, module) pairs
_DBSCAN_GPU = ("dbscan-gpu", "dbscan_gpu")
_SCIKIT_LEARN = ("scikit-learn", "sklearn.cluster")
_INTELEX = ("scikit-learn-intelex", "sklearnex.cluster")
_DBSCAN_TORCH = ("dbscan-torch", "dbscan_torch")
_CUML = ("cuml", "cuml.cluster")

# The usually fastest competitors come first, so that the slower ones get a short timeout.
_IMPLEMENTATION_ORDER = [
    Implementation(DBSCAN_GPU_NAMES["cpu"], *_DBSCAN_GPU, _prepare_dbscan_gpu, metrics=None),
    Implementation("dbscan-torch", *_DBSCAN_TORCH, _prepare_dbscan_torch, range(2, 3)),
    Implementation("dbscan", "dbscan", "dbscan", _prepare_dbscan, range(2, 21)),
    Implementation("open3d", "open3d", "open3d", _prepare_open3d, range(3, 4)),
    Implementation("intelex", *_INTELEX, _prepare_scikit_learn_float32),
    Implementation(BASELINE_NAME, *_SCIKIT_LEARN, _prepare_scikit_learn, metrics=None),
    # It computes cosine distances in the input dtype: float32 is faster, but not a reference.
    Implementation(
        "scikit-learn-f32", *_SCIKIT_LEARN, _prepare_scikit_learn_float32, metrics=("cosine",)
    ),
    Implementation(
        DBSCAN_GPU_NAMES["cuda"],
        *_DBSCAN_GPU,
        partial(_prepare_dbscan_gpu, device="cuda"),
        metrics=None,
        device="cuda",
    ),
    Implementation(
        "dbscan-torch-cuda",
        *_DBSCAN_TORCH,
        partial(_prepare_dbscan_torch, device="cuda"),
        range(2, 3),
        device="cuda",
    ),
    Implementation("cuml-rbc", *_CUML, partial(_prepare_cuml, algorithm="rbc"), device="cuda"),
    Implementation("cuml", *_CUML, _prepare_cuml, metrics=("euclidean", "cosine"), device="cuda"),
]
IMPLEMENTATIONS = {implementation.name: implementation for implementation in _IMPLEMENTATION_ORDER}
