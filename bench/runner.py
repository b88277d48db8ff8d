"""Timing and validation of several implementations on one workload."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from statistics import median

from bench.implementations import (
    BASELINE_NAME,
    DBSCAN_GPU_NAMES,
    Implementation,
    is_dbscan_gpu_name,
)
from bench.validation import ClusteringResult, check_sampled_rows, compare_labels
from bench.worker import Worker, WorkerError
from bench.workloads import Workload

NOT_APPLICABLE = "n/a"
# A competitor that is slower than another by this factor cannot be the fastest.
_SLOWDOWN_CUTOFF = 1.25


@dataclass(frozen=True)
class RunLimits:
    max_repeats: int = 7
    budget_seconds: float = 1  # total for the warm samples of one implementation
    timeout_seconds: float = 60
    # Lower bounds on the timeout that _SLOWDOWN_CUTOFF sets for a competitor's first call.
    min_timeout_seconds: float = 2
    baseline_min_timeout_seconds: float = 15
    memory_bytes: float = 12e9


@dataclass
class BenchmarkResult:
    """One implementation's measurements. They are valid only if `failure_reason` is empty."""

    failure_reason: str = ""
    first_call_seconds: float = 0
    sample_seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    label_status: str = "unchecked"

    @property
    def median_seconds(self) -> float:
        return median(self.sample_seconds or [self.first_call_seconds])


@dataclass
class BenchmarkRun:
    """The results on one workload, by implementation name."""

    workload_name: str
    row_count: int
    column_count: int
    eps: float
    min_samples: int
    metric: str
    results: dict[str, BenchmarkResult]
    reference_name: str = "none"

    def find_fastest_competitor(self, candidate_names: Sequence[str]) -> str | None:
        """Return the fastest competitor that finished, even if its labels are wrong."""
        seconds_by_name = {
            name: result.median_seconds
            for name, result in self.results.items()
            if name in candidate_names
            and not is_dbscan_gpu_name(name)
            and not result.failure_reason
        }
        return min(seconds_by_name, key=seconds_by_name.__getitem__, default=None)


def run_benchmark(
    workload_name: str,
    workload: Workload,
    implementations: Sequence[Implementation],
    limits: RunLimits,
) -> BenchmarkRun:
    """Time each implementation's first call and warm samples, then validate the labels."""
    applicable = {item.name: item for item in implementations if item.supports_workload(workload)}
    results = {
        item.name: BenchmarkResult("" if item.name in applicable else NOT_APPLICABLE)
        for item in implementations
    }
    row_count, column_count = workload.points.shape
    run = BenchmarkRun(workload_name, row_count, column_count, *workload[1:], results)
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(closing(Worker(implementation, limits.memory_bytes)))
            for name, implementation in applicable.items()
        }
        for name, implementation in applicable.items():
            with _record_failure(results[name]):
                if implementation.is_dbscan_gpu:
                    _fill_kernel_cache(implementation, workload, limits)
                workers[name].load_workload(workload)
        clusterings = _time_first_calls(run, list(applicable.values()), workers, limits)
        _collect_warm_samples(run, [applicable[name] for name in clusterings], workers, limits)
    _validate_results(run, clusterings, workload)
    return run


@contextmanager
def _record_failure(result: BenchmarkResult) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        result.failure_reason = str(error)


def _fill_kernel_cache(
    implementation: Implementation, workload: Workload, limits: RunLimits
) -> None:
    """Exclude compilation from the timings: as for competitors, it occurs once per installation."""
    with closing(Worker(implementation, limits.memory_bytes)) as worker:
        worker.load_workload(workload)
        worker.measure_first_call(limits.timeout_seconds)


def _time_first_calls(
    run: BenchmarkRun,
    implementations: Sequence[Implementation],
    workers: dict[str, Worker],
    limits: RunLimits,
) -> dict[str, ClusteringResult]:
    """Record the first calls in `run`, and return the clusterings of those that finished."""
    clusterings: dict[str, ClusteringResult] = {}
    for implementation in implementations:
        name, timeout = implementation.name, limits.timeout_seconds
        result, worker = run.results[name], workers[name]
        if result.failure_reason:
            continue
        fastest_name = run.find_fastest_competitor(list(clusterings))
        if fastest_name and not implementation.is_dbscan_gpu:
            min_timeout = (
                limits.baseline_min_timeout_seconds
                if name == BASELINE_NAME
                else limits.min_timeout_seconds
            )
            cutoff_seconds = _SLOWDOWN_CUTOFF * run.results[fastest_name].median_seconds
            timeout = min(timeout, max(min_timeout, cutoff_seconds))
        with _record_failure(result):
            result.first_call_seconds, result.peak_bytes = worker.measure_first_call(timeout)
            clusterings[name] = worker.fetch_clustering()
    return clusterings


def _collect_warm_samples(
    run: BenchmarkRun,
    implementations: Sequence[Implementation],
    workers: dict[str, Worker],
    limits: RunLimits,
) -> None:
    """Sample `implementations` in rounds, reversing their order after each round."""
    round_order = list(implementations)
    for _ in range(limits.max_repeats):
        for implementation in round_order:
            result, worker = run.results[implementation.name], workers[implementation.name]
            fastest_name = run.find_fastest_competitor(
                [other.name for other in implementations if other.device == implementation.device]
            )
            cutoff_seconds = (
                _SLOWDOWN_CUTOFF * run.results[fastest_name].median_seconds if fastest_name else 0
            )
            # Times that can enter a speed-up get at least one sample, and a larger budget.
            affects_speedup = (
                implementation.is_dbscan_gpu or result.median_seconds <= cutoff_seconds
            )
            needs_sample = affects_speedup and not result.sample_seconds
            budget_seconds = limits.budget_seconds * (5 if affects_speedup else 1)
            is_within_budget = sum(result.sample_seconds) + result.median_seconds <= budget_seconds
            if not result.failure_reason and (is_within_budget or needs_sample):
                with _record_failure(result):
                    result.sample_seconds.append(worker.time_sample(limits.timeout_seconds))
        round_order.reverse()


def _validate_results(
    run: BenchmarkRun, clusterings: dict[str, ClusteringResult], workload: Workload
) -> None:
    """Set each `label_status`, using the first reference that passes `check_sampled_rows`."""
    for reference_name in (BASELINE_NAME, *DBSCAN_GPU_NAMES.values()):
        reference = clusterings.get(reference_name)
        if reference is None:
            continue
        if not check_sampled_rows(reference, workload):
            run.results[reference_name].label_status = "wrong (failed the sampled check)"
            continue
        run.reference_name = reference_name
        for name, clustering in clusterings.items():
            run.results[name].label_status = compare_labels(clustering.labels, reference, workload)
        if reference_name != BASELINE_NAME:
            run.results[reference_name].label_status = "probed"
        return
