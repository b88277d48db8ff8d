"""The object table: one row for each cluster.

`table` builds it in up to four passes over the rows. A pass computes a partial result for each
chunk of rows and merges those (see `rows.Reducer`), so the same code serves an array in memory and
files on Dask, where no worker need hold a whole cluster.
"""

from dbscan_gpu.analysis.summary.function import summarize

__all__ = ["summarize"]
