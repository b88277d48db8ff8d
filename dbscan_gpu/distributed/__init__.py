"""Exact DBSCAN on Dask, for more points than one machine can hold.

The first pass computes statistics and a sample of each input chunk, from which `plan` divides space
into partitions. `graph` then builds the second pass: `chunk_tasks` routes points to the partitions
and collects their labels, `partition_tasks` fits each partition, and `merge_tasks` merges clusters
across partition boundaries and numbers them. The entry points are `function` for Dask collections
and `tiles` for files.
"""

from typing import TYPE_CHECKING, Any

try:
    import dask  # noqa: F401
    import distributed  # noqa: F401
except ModuleNotFoundError as error:
    advice = 'run pip install ".[dask]" in a clone of dbscan_gpu'
    raise ModuleNotFoundError(f"this needs {error.name}: {advice}", name=error.name) from error

if TYPE_CHECKING:
    from dbscan_gpu.distributed.function import fit_predict

__all__ = ["fit_predict"]


def __getattr__(name: str) -> Any:
    """Import `fit_predict` on use: `dask.array` doubles the start-up of workers that read files."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from dbscan_gpu.distributed.function import fit_predict

    return fit_predict
