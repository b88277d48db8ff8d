"""The clustering methods of `dbscan-gpu cluster`."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

if TYPE_CHECKING:
    from dbscan_gpu.clustering.hdbscan.parameters import HierarchySettings
    from dbscan_gpu.parameters import Settings

DEFAULT_MIN_SAMPLES = DEFAULT_HDBSCAN_CLUSTER_SIZE = 5


class Method(StrEnum):
    DBSCAN = "dbscan"
    HDBSCAN = "hdbscan"


MethodOption = Annotated[
    Method,
    Option(case_sensitive=False, help="hdbscan needs no eps, and allows different densities."),
]
MinSamples = Annotated[
    int | None,
    Option(
        metavar="N",
        help="Neighbours, itself included, that make a point core.  "
        f"[default: {DEFAULT_MIN_SAMPLES}; for hdbscan, --min-cluster-size]",
    ),
]


def parse_hierarchy(
    method: Method,
    min_cluster_size: int | None,
    max_cluster_size: int | None,
    **dbscan_options: Any,
) -> HierarchySettings | None:
    """HDBSCAN's settings, or None for DBSCAN, which alone takes `dbscan_options`."""
    if method is Method.DBSCAN:
        return None
    from dbscan_gpu.clustering.hdbscan.parameters import check_hierarchy_settings

    for name, value in dbscan_options.items():
        if value is not None:
            raise BadParameter(f"--{name.replace('_', '-')} cannot be used with --method hdbscan")
    return check_hierarchy_settings(
        DEFAULT_HDBSCAN_CLUSTER_SIZE if min_cluster_size is None else min_cluster_size,
        max_cluster_size=max_cluster_size,
    )


def resolve_min_samples(min_samples: int | None, hierarchy: HierarchySettings | None) -> int:
    """`--min-samples`, or the default of the method's estimator."""
    if min_samples is not None:
        return min_samples
    return DEFAULT_MIN_SAMPLES if hierarchy is None else hierarchy.min_cluster_size


def run_hdbscan(
    X: Any, settings: Settings, hierarchy: HierarchySettings, groups: Any
) -> tuple[Any, str]:
    """The labels, and the device's name."""
    from dbscan_gpu.clustering.hdbscan.fitting import fit_groups, fit_hierarchy

    if groups is not None and len(X):
        return fit_groups(X, settings, hierarchy, groups)
    fit = fit_hierarchy(X, settings, hierarchy)
    return fit.clusters.labels, fit.spanning_tree.device
