import pytest

from bench.phases import time_phases
from bench.workloads import load_workload


@pytest.mark.parametrize("thread_count", [1, 2])
def test_only_calls_on_several_threads_are_not_serial(thread_count):
    seconds = time_phases(load_workload("blobs-3d-20k-k20-m10"), thread_count)
    has_parallel_time = {phase: serial < wall for phase, (wall, serial) in seconds.items()}
    assert has_parallel_time["marking cores"] == has_parallel_time["total"] == (thread_count > 1)
    assert not has_parallel_time["validating"]
