"""Time `dbscan-gpu cluster` against a baseline script that calls the format's library directly.

    python -m bench.files laz,csv 20000000
    python -m bench.files all

Each runs in a new process: it reads a generated scan, clusters it with dbscan_gpu and writes it
with labels. CPU time is the sum over threads, and the main thread's bounds the time on many cores.
"""

import compileall
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer

import dbscan_gpu
import dbscan_gpu_kernels
from bench.file_formats import BASELINE_SCRIPTS, OUTPUT_SUFFIXES, generate_scan, write_scan

EPS, MIN_SAMPLES = 1.0, 10
MEASUREMENT_NAMES = "seconds", "CPU seconds", "main-thread seconds", "peak MB"

CLI_SCRIPT = """
from dbscan_gpu.cli import app
options = ["--eps", str(eps), "--min-samples", str(min_samples), "-o", output_path]
app(["cluster", input_path, *options], standalone_mode=False)
"""


def measure_script(script: str, input_path: Path) -> list[float]:
    """Run `script` in a new process, and return the values of MEASUREMENT_NAMES."""
    with TemporaryDirectory(dir=input_path.parent) as output_directory:
        suffix = OUTPUT_SUFFIXES.get(input_path.suffix[1:], input_path.suffix)
        output_path = Path(output_directory, f"output{suffix}")
        prologue = (
            "from bench.machine import track_peak_memory; get_peak_bytes = track_peak_memory()\n"
            "import time; clocks = time.perf_counter, time.process_time, time.thread_time\n"
            "starts = [clock() for clock in clocks]\n"
            "import numpy as np, dbscan_gpu\n"
            f"input_path, output_path = {str(input_path)!r}, {str(output_path)!r}\n"
            f"eps, min_samples = {EPS}, {MIN_SAMPLES}\n"
            "def compute_labels(X, **options):\n"
            "    return dbscan_gpu.dbscan(X, eps, min_samples=min_samples, **options)[1]\n"
        )
        epilogue = (
            "\nprint(*(clock() - start for clock, start in zip(clocks, starts)),"
            " get_peak_bytes() / 1e6)"
        )
        command = [sys.executable, "-c", prologue + script + epilogue]
        stdout = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(value) for value in stdout.split()[-len(MEASUREMENT_NAMES) :]]


def compare_format(file_format: str, points: np.ndarray, repeats: int) -> dict[str, float]:
    """The medians of interleaved runs."""
    with TemporaryDirectory() as directory:
        input_path = Path(directory, f"scan.{file_format}")
        write_scan(input_path, points)
        scripts = (CLI_SCRIPT, BASELINE_SCRIPTS[file_format])
        samples = [
            [measure_script(script, input_path) for script in scripts] for _ in range(repeats)
        ]
    measurements = {}
    for name, value, baseline in zip(MEASUREMENT_NAMES, *np.median(samples, axis=0), strict=True):
        measurements |= {name: round(value, 2), f"{name} / baseline": round(value / baseline, 2)}
    return measurements


def main(
    formats: Annotated[str, typer.Argument(help=f"all, or some of {','.join(BASELINE_SCRIPTS)}")],
    point_count: Annotated[int, typer.Argument()] = 2_000_000,
    repeats: int = 3,
) -> None:
    """Print a line of JSON for each format."""
    names = list(BASELINE_SCRIPTS) if formats == "all" else formats.split(",")
    if unknown := set(names) - set(BASELINE_SCRIPTS):
        raise typer.BadParameter(f"unknown formats: {', '.join(sorted(unknown))}")
    # An installation has bytecode, but a clone has none under PYTHONDONTWRITEBYTECODE.
    for package in (dbscan_gpu, dbscan_gpu_kernels):
        compileall.compile_dir(package.__path__[0], quiet=1)
    points = generate_scan(point_count)
    for name in names:
        print(json.dumps({name: point_count, **compare_format(name, points, repeats)}), flush=True)


if __name__ == "__main__":
    typer.run(main)
