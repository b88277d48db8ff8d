"""The short report at the end of a run."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dbscan_gpu.cli import terminal
from dbscan_gpu.clustering.fitting import RemovedCounts
from dbscan_gpu.files.cloud import NOT_CLUSTERED, Array
from dbscan_gpu.parameters import Settings

logger = logging.getLogger(__name__)

LARGEST_CLUSTER_COUNT = 5
NO_CLASS_MATCH = "--exclude-class matches no row"


class Report(NamedTuple):
    counts: Array
    """The number of rows with each label, from -2 up: see `count_labels`."""
    columns: Sequence[str]
    settings: Settings
    device: str
    fit_seconds: float
    seconds: float
    written_paths: Sequence[Path] = ()
    excluded_count: int = 0
    drops_noise: bool = False
    excludes_classes: bool = False
    hdbscan_cluster_size: int | None = None
    """Its `min_cluster_size` if the method is HDBSCAN."""
    removed_counts: RemovedCounts | None = None
    column_scales: Array | None = None
    """As `CoordinateSchema.scales`."""

    def to_dict(self) -> dict[str, Any]:
        sizes = self.counts[2:]
        largest = np.argsort(-sizes, kind="stable")[:LARGEST_CLUSTER_COUNT].tolist()
        return {
            "points": int(self.counts.sum()),
            "clusters": len(sizes),
            "noise": int(self.counts[1]),
            "not_clustered": int(self.counts[0]),
            "excluded": self.excluded_count,
            "dropped": int(self.counts[1]) if self.drops_noise else 0,
            "removed_clusters": self.removed_counts and self.removed_counts._asdict(),
            "largest": [{"label": label, "size": int(sizes[label])} for label in largest],
            "columns": list(self.columns),
            **(
                {"method": "hdbscan", "eps": None, "min_cluster_size": self.hdbscan_cluster_size}
                if self.hdbscan_cluster_size
                else {"method": "dbscan", **self._describe_neighbourhood()}
            ),
            "min_samples": self.settings.min_samples,
            "metric": self.settings.metric.name,
            "device": self.device,
            "fit_seconds": round(self.fit_seconds, 3),
            "seconds": round(self.seconds, 3),
            "written": [str(path) for path in self.written_paths],
        }

    def _describe_neighbourhood(self) -> dict[str, Any]:
        """A duration is in seconds."""
        column_eps, time_eps = self.settings.column_eps, self.settings.time_eps
        if column_eps and self.column_scales is not None:
            # In each column's own unit, as it was given, without the rounding of the conversion.
            column_eps = tuple(float(f"{eps:.15g}") for eps in column_eps / self.column_scales)
        if isinstance(time_eps, np.timedelta64):
            time_eps = float(time_eps / np.timedelta64(1, "s"))
        return {
            "eps": dict(zip(self.columns, column_eps, strict=True))
            if column_eps
            else self.settings.eps,
            "time_eps": time_eps,
        }

    def _format_neighbourhood(self) -> str:
        eps, time_eps = self._describe_neighbourhood().values()
        if isinstance(eps, dict):
            eps = ",".join(f"{name}={value}" for name, value in eps.items())
        text = f"eps {eps} {self.settings.metric.eps_unit}".rstrip()
        time_unit = " s" * isinstance(self.settings.time_eps, np.timedelta64)
        return text if time_eps is None else f"{text}, time_eps {time_eps}{time_unit}"

    def _format_removed_counts(self) -> str:
        limits = self.settings.min_cluster_size, self.settings.max_cluster_size
        entries = zip(self.removed_counts or (), ("under", "over"), limits, strict=False)
        return ", ".join(
            f"{count:,} cluster{'s' * (count != 1)} {relation} {limit:,} rows"
            for count, relation, limit in entries
            if limit is not None
        )

    def print_report(self, as_json: bool) -> None:
        logger.debug("device: %s ran the fit (--device %s)", self.device, self.settings.device)
        fields = self.to_dict()
        is_unmatched = self.excludes_classes and not self.excluded_count
        if as_json:
            terminal.show_warnings([NO_CLASS_MATCH] * is_unmatched)
            terminal.write_stdout(json.dumps(fields))
            return
        scale = f"hdbscan, min_cluster_size {self.hdbscan_cluster_size}"
        scale = scale if self.hdbscan_cluster_size else self._format_neighbourhood()
        noise_fraction = fields["noise"] / max(fields["points"] - fields["not_clustered"], 1)
        rows = {
            "columns": abbreviate_names(fields["columns"]),
            "settings": scale + ", min_samples {min_samples}, {metric}".format(**fields),
            "points": f"{fields['points']:,}",
            "clusters": f"{fields['clusters']:,}",
            "removed": self._format_removed_counts(),
            "noise": f"{fields['noise']:,} ({noise_fraction:.1%})",
            "not clustered": fields["not_clustered"]
            and f"{fields['not_clustered']:,} (missing values or excluded rows; label -2)",
            "excluded": self.excludes_classes
            and (f"0 ({NO_CLASS_MATCH})" if is_unmatched else f"{self.excluded_count:,}"),
            "dropped": self.drops_noise
            and f"{fields['dropped']:,} (the noise; every other point is written)",
            "largest": ", ".join(
                "{size:,} (#{label})".format(**cluster) for cluster in fields["largest"]
            ),
            "device": self.device,
            "time": f"{self.fit_seconds:.2f} s to cluster, {self.seconds:.2f} s in all",
            "written": abbreviate_names(fields["written"]),
        }
        for name, text in rows.items():
            if text:
                terminal.write_stdout(f"{name:<15}{text}")


def count_labels(labels: Array) -> Array:
    """How many rows were not clustered, how many are noise, then the size of each cluster."""
    return np.bincount(labels - NOT_CLUSTERED, minlength=2)


def abbreviate_names(names: Sequence[str]) -> str:
    if len(names) <= 10:
        return ", ".join(names)
    return f"{', '.join(names[:3])}, ..., {names[-1]} ({len(names):,} in all)"
