"""The phases of DBSCAN, shared by all backends.

DBSCAN: Ester, Kriegel, Sander and Xu, "A Density-Based Algorithm for Discovering Clusters in Large
Spatial Databases with Noise", KDD 1996, pp. 226-231.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dbscan_gpu_kernels.contract import Array, Density, Index, Labelling

MIN_PACKED_COMPONENTS = 256


def run_phases(
    index: Index, density: Density, xp: Any, begin_phase: Callable[[str], None] = lambda phase: None
) -> Labelling:
    """Label the indexed points, calling `begin_phase` with each phase's name as it starts."""
    begin_phase("marking cores")
    is_core = index.mark_cores(density)
    begin_phase("linking cores")
    components = index.link_cores(is_core)
    cluster_labels = number_clusters(components.first_rows, xp)
    begin_phase("attaching borders")
    return index.attach_borders(components.ids, cluster_labels)


def number_clusters(first_rows: Array, xp: Any) -> Array:
    """Return each component's cluster label: the rank of its minimum core row."""
    if xp is np and len(first_rows) < MIN_PACKED_COMPONENTS:
        return first_rows.argsort().argsort().astype(np.int32)
    component_ids = xp.arange(len(first_rows), dtype=xp.int32)
    # For many, sorting row and id packed into one integer is several times faster than argsort.
    packed = first_rows.astype(xp.int64) << 32 | component_ids
    packed.sort()
    cluster_labels = xp.empty_like(component_ids)
    cluster_labels[packed & 0xFFFFFFFF] = component_ids
    return cluster_labels
