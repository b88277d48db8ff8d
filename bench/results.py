"""The results of a comparison: JSON serialisation and speed-ups."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench.implementations import COMMIT_SEPARATOR, DBSCAN_GPU_NAMES, IMPLEMENTATIONS
from bench.machine import INSTRUCTION_SET_KEY
from bench.runner import BenchmarkResult, BenchmarkRun

# The keys of comparison.json that differ from the field names. Saved files depend on them.
_JSON_KEYS = {
    "runs": "races",
    "workload_name": "workload",
    "row_count": "rows",
    "column_count": "columns",
    "results": "entries",
    "reference_name": "reference",
    "failure_reason": "stopped",
    "first_call_seconds": "first_call",
    "sample_seconds": "samples",
    "label_status": "verdict",
}
_FIELD_NAMES = {key: field_name for field_name, key in _JSON_KEYS.items()}


@dataclass
class Comparison:
    seed: int
    machine: dict[str, str]
    runs: list[BenchmarkRun] = field(default_factory=list)

    def save_json(self, path: Path) -> None:
        document = asdict(self, dict_factory=lambda items: _rename_keys(items, _JSON_KEYS))
        path.write_text(json.dumps(document, indent=1), encoding="utf-8")

    @classmethod
    def load_json(cls, path: Path) -> "Comparison":
        document = json.loads(
            path.read_text(encoding="utf-8"),
            object_pairs_hook=lambda items: _rename_keys(items, _FIELD_NAMES),
        )
        runs = []
        for run in document["runs"]:
            results = {name: BenchmarkResult(**result) for name, result in run["results"].items()}
            runs.append(BenchmarkRun(**run | {"results": results}))
        return cls(document["seed"], document["machine"], runs)

    @property
    def devices(self) -> list[str]:
        """The devices on which dbscan_gpu was timed."""
        return [
            device
            for device, name in DBSCAN_GPU_NAMES.items()
            if any(name in run.results for run in self.runs)
        ]

    @property
    def instruction_set(self) -> str:
        return self.machine.get(INSTRUCTION_SET_KEY, "unknown instruction set")

    def describe_device(self, device: str) -> str:
        return f"{device}, {self.instruction_set}" if device == "cpu" else device

    def list_commit_names(self, device: str) -> list[str]:
        """Return the names of the earlier commits that were timed on `device`."""
        names = dict.fromkeys(name for run in self.runs for name in run.results)
        prefix = DBSCAN_GPU_NAMES[device] + COMMIT_SEPARATOR
        return [name for name in names if name.startswith(prefix)]


def _rename_keys(items: Iterable[tuple[str, Any]], key_map: dict[str, str]) -> dict[str, Any]:
    return {key_map.get(key, key): value for key, value in items}


def find_device_competitor(run: BenchmarkRun, device: str) -> str | None:
    """Return the fastest competitor that runs on `device` or on the CPU."""
    return run.find_fastest_competitor(
        [name for name, candidate in IMPLEMENTATIONS.items() if candidate.device in ("cpu", device)]
    )


def compute_speedup(
    run: BenchmarkRun, device: str = "cpu", commit_name: str | None = None
) -> float | None:
    """Return the speed-up over the fastest competitor, or else over `commit_name`.

    Return None if that did not finish, or if dbscan_gpu failed or its labels differ.
    """
    result = run.results.get(DBSCAN_GPU_NAMES[device])
    other_name = commit_name or find_device_competitor(run, device)
    if result is None or other_name is None or result.failure_reason:
        return None
    other = run.results[other_name]
    if other.failure_reason or result.label_status not in ("exact", "probed", "unchecked"):
        return None
    if commit_name and other.label_status not in ("exact", "unchecked"):
        return None
    return other.median_seconds / result.median_seconds
