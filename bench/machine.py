"""Hardware and software metadata, and measurement within a process."""

import multiprocessing
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from joblib import cpu_count
from threadpoolctl import threadpool_info

_VARIABLE_PREFIXES = ("OPENBLAS_", "OMP_", "MKL_", "NUMBA_", "DBSCAN_GPU_")

INSTRUCTION_SET_KEY, AVX_512 = "instruction set", "AVX-512"
# By a substring of the assembly for an addition of 16 integers.
_INSTRUCTION_SETS = {"vpaddd\t%zmm": AVX_512, "vpaddd\t%ymm": "AVX2", "paddd": "SSE", ".4s": "NEON"}


def describe_machine(distributions: Iterable[str] = ()) -> dict[str, str]:
    """Return the hardware, package versions and environment variables that affect speed."""
    import numpy  # noqa: F401 (loads BLAS for threadpool_info)

    blas_pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    variables = [
        f"{key}={value}" for key, value in os.environ.items() if key.startswith(_VARIABLE_PREFIXES)
    ]
    distribution_names = dict.fromkeys(["dbscan-gpu", "numpy", "numba", *distributions])
    return {
        "processor": _read_proc_field("cpuinfo", "model name") or platform.machine(),
        INSTRUCTION_SET_KEY: detect_instruction_set(),
        "cores": str(cpu_count()),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "GPU": query_gpu() or "none",
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "BLAS": ", ".join(
            f"{pool['internal_api']} {pool['version']} ({pool.get('architecture')})"
            for pool in blas_pools
        ),
        "variables": " ".join(sorted(variables)) or "none",
        "versions": ", ".join(f"{name} {_get_version(name)}" for name in distribution_names),
    }


def detect_instruction_set() -> str:
    """Return the vector instructions of Numba's target, which environment variables can change."""
    from llvmlite import binding
    from numba.core.registry import cpu_target

    triple, cpu_name, features = cpu_target.target_context.codegen().magic_tuple()
    target = binding.Target.from_triple(triple).create_target_machine(cpu_name, features)
    function = """define <16 x i32> @add(<16 x i32> %a, <16 x i32> %b) {
        %sum = add <16 x i32> %a, %b
        ret <16 x i32> %sum
    }"""
    assembly = target.emit_assembly(binding.parse_assembly(function))
    return next((name for text, name in _INSTRUCTION_SETS.items() if text in assembly), cpu_name)


def query_gpu() -> str:
    """Return the name and driver version of the first NVIDIA GPU, or an empty string."""
    if not shutil.which("nvidia-smi"):
        return ""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    return process.stdout.partition("\n")[0] if process.returncode == 0 else ""


def run_in_new_process[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Return `function(*arguments)` from a process that has loaded no kernel."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def track_peak_memory() -> Callable[[], int]:
    """Return a function that reports the peak increase in resident bytes since this call."""
    # Only Linux can reset the peak; on other systems the result is an upper bound.
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    initial_bytes = psutil.Process().memory_info().rss
    return lambda: max(0, int(_read_peak_bytes() - initial_bytes))


def _read_peak_bytes() -> int:
    if peak_field := _read_proc_field("self/status", "VmHWM"):
        return int(peak_field.split()[0]) * 1024
    if psutil.WINDOWS:
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _read_proc_field(relative_path: str, key: str) -> str | None:
    path = Path("/proc", relative_path)
    match = re.search(rf"^{key}\s*:\s*(.+)", path.read_text(), re.M) if path.exists() else None
    return match[1] if match else None


def _get_version(distribution: str) -> str:
    # GPU builds are published with a CUDA version suffix.
    for name in (distribution, f"{distribution}-cu12", f"{distribution}-cu13"):
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return "(not installed)"
