"""The disk cache of compiled kernels, on a copy of the package with one small kernel added."""

import shutil
from pathlib import Path

import pytest

import dbscan_gpu_kernels
from dbscan_gpu import dbscan
from tests.cpu.processes import run_script, start_script, wait_for_output

pytestmark = pytest.mark.slow

CALLEE = """
from dbscan_gpu_kernels.cpu.jit import inline

@inline
def get_factor():
    return 2
"""

CALLER = """
from dbscan_gpu_kernels.cpu.callee import get_factor
from dbscan_gpu_kernels.cpu.jit import kernel

@kernel
def scale_value(value):
    return value * get_factor()
"""

KERNEL_IMPORT = "from dbscan_gpu_kernels.cpu.caller import scale_value\n"

HOME_VARIABLES = ["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"]

LOG_TO_STDOUT = """
import logging, sys
logger = logging.getLogger("dbscan_gpu_kernels")
logger.setLevel(logging.DEBUG)
logger.addHandler(logging.StreamHandler(sys.stdout))
"""


@pytest.fixture
def package_directory(tmp_path):
    package_copy = tmp_path / "site" / "dbscan_gpu_kernels"
    source = Path(dbscan_gpu_kernels.__file__).parent
    shutil.copytree(source, package_copy, ignore=shutil.ignore_patterns("__pycache__"))
    (package_copy / "cpu" / "callee.py").write_text(CALLEE)
    (package_copy / "cpu" / "caller.py").write_text(CALLER)
    return package_copy


def start_kernel_process(package_directory, *values, preamble=KERNEL_IMPORT, **environment):
    """Start a process that prints the result for each of `values`, then its compilation count."""
    script = f"print(*map(scale_value, {values}), len(scale_value.stats.cache_misses))"
    environment |= {"NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": 1}
    return start_script(script, preamble, PYTHONPATH=package_directory.parent, **environment)


def list_cache_files(package_directory):
    return sorted((package_directory / "cpu" / "__pycache__").glob("*.nb*"))


def test_a_changed_callee_invalidates_and_prunes_the_cache(package_directory):
    assert wait_for_output(start_kernel_process(package_directory, 5)) == ["10", "1"]
    (stale_file,) = list_cache_files(package_directory)
    stale_file.with_name("removed.kernel-9.py311-0123.nbi").touch()
    bytecode_file = stale_file.with_name("callee.cpython-311.pyc")
    bytecode_file.touch()
    (package_directory / "cpu" / "callee.py").write_text(CALLEE.replace("2", "3"))
    assert wait_for_output(start_kernel_process(package_directory, 5)) == ["15", "1"]
    (current_file,) = list_cache_files(package_directory)
    assert current_file != stale_file
    assert bytecode_file.exists()


def test_concurrent_processes_store_each_variant_under_its_own_signature(package_directory):
    processes = [start_kernel_process(package_directory, value) for value in (5, 0.25, 3j, 5)]
    assert [wait_for_output(process)[0] for process in processes] == ["10", "0.5", "6j", "10"]
    process = start_kernel_process(package_directory, 5, 0.25, 3j)
    assert wait_for_output(process) == ["10", "0.5", "6j", "0"]


def test_kernels_run_without_a_writable_cache_directory(package_directory):
    # Even root cannot create a directory at the path of an existing file.
    cache_path = package_directory / "cpu" / "__pycache__"
    cache_path.touch()
    home_variables = dict.fromkeys(HOME_VARIABLES, cache_path)
    process = start_kernel_process(package_directory, 5, **home_variables)
    assert wait_for_output(process) == ["10", "1"]


def test_a_later_process_compiles_nothing():
    dbscan([[0.0, 0.0], [0.0, 1.0]] * 5000, device="cpu")
    script = """
        from numba.core import event
        with event.install_recorder("numba:compile") as compiles:
            dbscan([[0.0, 0.0], [0.0, 1.0]] * 5000, device="cpu")
        print(len(compiles.buffer))
    """
    assert run_script(script) == ["0"]


def test_a_corrupt_cache_file_is_a_miss_and_is_replaced(package_directory):
    values, results = (5, 0.25, 3j), ["10", "0.5", "6j"]
    assert wait_for_output(start_kernel_process(package_directory, *values)) == [*results, "3"]
    empty, truncated, modified = list_cache_files(package_directory)
    empty.write_bytes(b"")
    truncated.write_bytes(truncated.read_bytes()[:-100])
    content = bytearray(modified.read_bytes())
    content[len(content) // 4] ^= 1
    modified.write_bytes(content)
    assert wait_for_output(start_kernel_process(package_directory, *values)) == [*results, "3"]
    assert wait_for_output(start_kernel_process(package_directory, *values)) == [*results, "0"]


@pytest.mark.parametrize("is_cache_writable", [True, False])
def test_each_compilation_is_logged_and_cache_loads_are_not(package_directory, is_cache_writable):
    cache_path = package_directory / "cpu" / "__pycache__"
    if not is_cache_writable:
        cache_path.touch()

    def count_log_records(*values):
        process = start_kernel_process(
            package_directory,
            *values,
            preamble=LOG_TO_STDOUT + KERNEL_IMPORT,
            **dict.fromkeys(HOME_VARIABLES, cache_path),
        )
        return wait_for_output(process).count("dbscan_gpu_kernels.cpu.caller.scale_value")

    # One record at the start of a compilation, and one at its end.
    assert count_log_records(5, 6, 0.25) == 4
    assert count_log_records(5) == (0 if is_cache_writable else 2)
