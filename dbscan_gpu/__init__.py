"""Fast, exact DBSCAN on CPUs and GPUs, with scikit-learn's labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dbscan_gpu.analysis.neighbours import k_distances as k_distances
    from dbscan_gpu.analysis.suggestion import suggest_eps as suggest_eps
    from dbscan_gpu.analysis.summary import summarize as summarize
    from dbscan_gpu.analysis.sweeping import sweep as sweep
    from dbscan_gpu.clustering.function import dbscan as dbscan
    from dbscan_gpu.compilation import compile_kernels as compile_kernels
    from dbscan_gpu.estimator import DBSCAN as DBSCAN
    from dbscan_gpu.files.api import read_points as read_points
    from dbscan_gpu.files.api import write_labels as write_labels
    from dbscan_gpu.hdbscan_estimator import HDBSCAN as HDBSCAN
    from dbscan_gpu.runtime.dispatch import devices as devices

# Each name is imported on first use: scikit-learn alone takes longer to import than most fits.
_MODULES = {
    "DBSCAN": "estimator",
    "HDBSCAN": "hdbscan_estimator",
    "compile_kernels": "compilation",
    "dbscan": "clustering.function",
    "devices": "runtime.dispatch",
    "k_distances": "analysis.neighbours",
    "read_points": "files.api",
    "suggest_eps": "analysis.suggestion",
    "summarize": "analysis.summary",
    "sweep": "analysis.sweeping",
    "write_labels": "files.api",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
