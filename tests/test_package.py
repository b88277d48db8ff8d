"""The public names, and which libraries they import."""

import doctest
import pkgutil
import subprocess
import sys

import pytest

import dbscan_gpu


def test_large_libraries_are_imported_only_when_needed():
    script = """
import sys

def list_imported(*names):
    return [name for name in names if name in sys.modules]

import dbscan_gpu
print(list_imported("numba", "sklearn", "scipy", "cupy", "rich"))
dbscan_gpu.dbscan([[0.0, 1.0], [1.0, 1.0]], sample_weight=[1, 2], groups=[0, 0], device="cpu")
print(list_imported("numba", "sklearn", "cupy", "rich", "pandas"))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["[]", "['numba']"], result.stderr


def test_no_module_can_shadow_a_public_name():
    modules = {module.name for module in pkgutil.iter_modules(dbscan_gpu.__path__)}
    assert not modules & set(dbscan_gpu.__all__)


def test_public_names_are_listed_and_others_are_missing():
    assert {"DBSCAN", "dbscan"} <= set(dir(dbscan_gpu))
    assert not hasattr(dbscan_gpu, "OPTICS")


@pytest.mark.parametrize("name", dbscan_gpu.__all__)
def test_each_public_name_has_an_example_that_runs(name):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(getattr(dbscan_gpu, name), globs={}):
        runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0
