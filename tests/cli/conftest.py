import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from dbscan_gpu.cli import app, terminal


class CommandLine:
    """Runs `dbscan-gpu` in this process. Text is split as a shell would; paths are not."""

    def run_command(self, *parts):
        arguments = [
            argument
            for part in parts
            for argument in ([str(part)] if isinstance(part, Path) else shlex.split(part))
        ]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    def run_cluster(self, *parts):
        """The report of a run that must succeed. Later options replace these defaults."""
        result = self.run_command("cluster --eps 1 --min-samples 2 --json", *parts)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def compute_labels(self, *parts):
        self.run_cluster(*parts, "-o labels.npy --overwrite")
        return np.load("labels.npy").tolist()

    def run_failing_command(self, *parts):
        """The message of a run that must fail and leave every file unchanged."""
        expected_files = snapshot_files()
        result = self.run_command("cluster --eps 1 --min-samples 2", *parts)
        assert result.exit_code != 0
        assert result.stdout == ""
        assert snapshot_files() == expected_files
        return result.stderr


def snapshot_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Otherwise stderr would depend on the state of the kernel cache.
    monkeypatch.setattr(terminal, "COMPILER_LOGGER_NAME", "unused")
    return CommandLine()
