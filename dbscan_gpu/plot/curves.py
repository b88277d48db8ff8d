"""The k-distance and sweep plots, for choosing eps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter
from numpy.typing import ArrayLike

from dbscan_gpu.arrays.validation import convert_to_numbers
from dbscan_gpu.errors import ParameterError
from dbscan_gpu.parameters import check_eps
from dbscan_gpu.plot.axes import resolve_axes
from dbscan_gpu.plot.colours import PALETTE

MAX_VERTICES = 4000
MAX_SUBDIVIDED_RATIO = 500
EPS_LINE_STYLE = {"color": PALETTE[3], "linestyle": "--", "linewidth": 1}


def k_distances(distances: ArrayLike, ax: Any = None, *, eps: float | None = None) -> Any:
    """Draw sorted k-distances: for each eps, the fraction of the points that would be core.

    Parameters
    ----------
    distances : array-like of shape (n_samples,)
        The result of `dbscan_gpu.k_distances`.
    ax : Axes or Figure, optional
        Where to draw; by default, a new figure.
    eps : float, optional
        A value to mark.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from dbscan_gpu import k_distances, plot
    >>> plot.k_distances(k_distances([[0], [1], [3], [7]], 2), Figure(), eps=2).get_ylabel()
    'k-distance'
    """
    values = convert_to_numbers("distances", distances)
    if values.ndim != 1:
        raise ParameterError(
            "distances", "the 1-D array that dbscan_gpu.k_distances returns", distances
        )
    eps = None if eps is None else check_eps(eps)
    ranks = np.linspace(0, len(values) - 1, min(len(values), MAX_VERTICES)).round().astype(int)
    curve = np.sort(values)[ranks]
    ax = resolve_axes(ax)
    ax.plot((ranks + 1) / len(values), curve, color=PALETTE[0])
    if eps is not None:
        ax.axhline(eps, label=f"eps {eps:g}", **EPS_LINE_STYLE)
        ax.legend(loc="upper left")
    # Limit the y axis, so that a few outliers do not flatten the curve.
    positive = curve[np.isfinite(curve) & (curve > 0)]
    if len(positive):
        y_max = min(positive[-1], 3 * positive[len(positive) * 95 // 100])
        ax.set_ylim(0, 1.05 * max(y_max, eps or 0))
    ax.set(xlim=(0, 1.01), xlabel="points that are core at this eps", ylabel="k-distance")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


def sweep(table: Mapping[str, ArrayLike], ax: Any = None, *, eps: float | None = None) -> Any:
    """Draw the cluster count against eps, with the noise count and the largest cluster's size.

    Parameters
    ----------
    table : dict or DataFrame
        The result of `dbscan_gpu.sweep`.
    ax : Axes or Figure, optional
        Where to draw; by default, a new figure.
    eps : float, optional
        A value to mark.

    Returns
    -------
    Axes
        The axes of the cluster count. The other two curves are on its twin.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from dbscan_gpu import plot, sweep
    >>> table = sweep([[0], [1], [5], [7]], [1, 2, 4], min_samples=2)
    >>> plot.sweep(table, Figure()).get_ylabel()
    'clusters'
    """
    try:
        columns = np.array([table[name] for name in ("eps", "n_clusters", "n_noise", "largest")])
    except (KeyError, IndexError, TypeError):
        raise ParameterError("table", "the result of dbscan_gpu.sweep", table) from None
    eps = None if eps is None else check_eps(eps)
    values, cluster_counts, noise_counts, max_sizes = columns[:, np.argsort(columns[0])]
    ax = resolve_axes(ax)
    twin_ax = ax.twinx()
    lines = [
        *ax.plot(values, cluster_counts, ".-", color=PALETTE[0], label="clusters"),
        *twin_ax.plot(values, noise_counts, ".-", color="grey", label="noise"),
        *twin_ax.plot(values, max_sizes, ".-", color=PALETTE[1], label="largest cluster"),
    ]
    if eps is not None:
        ax.axvline(eps, **EPS_LINE_STYLE)
    if len(values) and values[-1] > 10 * values[0]:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())
        # Powers of ten alone would label a narrow range only once.
        if values[-1] < MAX_SUBDIVIDED_RATIO * values[0]:
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    for axes, name in ((ax, "clusters"), (twin_ax, "points")):
        axes.set(ylabel=name, ylim=(0, None))
        axes.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        axes.yaxis.set_major_formatter("{x:,.0f}")
    ax.set_xlabel("eps")
    ax.legend(handles=lines, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax
