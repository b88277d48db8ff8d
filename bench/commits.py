"""An earlier commit of dbscan_gpu, as one more implementation."""

import io
import subprocess
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

from bench.implementations import COMMIT_SEPARATOR, Implementation

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]


def export_commit(revision: str, directory: Path) -> Path:
    """Export the sources of `revision` into `directory`, unless they are there with their cache."""
    arguments = "rev-parse", "--short", "--verify", "--end-of-options", f"{revision}^{{commit}}"
    commit = _run_git(*arguments).decode().strip()
    source_root = directory.resolve() / commit
    if not source_root.is_dir():
        archive = io.BytesIO(_run_git("archive", commit, "dbscan_gpu", "kernels"))
        directory.mkdir(parents=True, exist_ok=True)
        # Renamed when complete, so that an interruption leaves no partial export.
        with tempfile.TemporaryDirectory(dir=directory) as staging:
            with tarfile.open(fileobj=archive) as sources:
                sources.extractall(Path(staging, commit), filter="data")
            Path(staging, commit).rename(source_root)
    return source_root


def build_commit_implementation(current: Implementation, source_root: Path) -> Implementation:
    """Return `current`, imported from a `source_root` that `export_commit` returned."""
    return replace(
        current,
        name=f"{current.name}{COMMIT_SEPARATOR}{source_root.name}",
        import_paths=(str(source_root), str(source_root / "kernels")),
    )


def _run_git(*arguments: str) -> bytes:
    command = ["git", "-C", str(REPOSITORY_ROOT), *arguments]
    process = subprocess.run(command, capture_output=True, check=False)
    if process.returncode:
        raise ValueError(f"git {' '.join(arguments)}: {process.stderr.decode().strip()}")
    return process.stdout
