"""Choose the device for a job."""

import logging
import os
import re
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple

from dbscan_gpu.arrays.device_arrays import convert_to_input_type, get_device_index, map_arrays
from dbscan_gpu.errors import DeviceError, DeviceFault, NoDeviceError, ParameterError
from dbscan_gpu.runtime import cost_model, gpus
from dbscan_gpu_kernels.contract import (
    Array,
    Backend,
    EpsConversion,
    Index,
    NearestIndex,
    ProgressCallback,
    Space,
)

DEVICE_VARIABLE = "DBSCAN_GPU_DEVICE"

logger = logging.getLogger(__name__)

# The causes of a fallback that this process has reported.
_warned_reasons: dict[DeviceFault, object] = {}


class Device(NamedTuple):
    """One row of `devices()`."""

    name: str
    usable: bool
    detail: str


def devices() -> list[Device]:
    """List what can run here, and for what cannot, why.

    Each GPU clusters a small input with a known answer before it is called usable.

    Returns
    -------
    list of named tuples ``(name, usable, detail)``
        The CPU, then each GPU as ``"cuda:N"``. With no GPU, a row ``"cuda"`` gives the reason.

    Examples
    --------
    >>> from dbscan_gpu import devices
    >>> devices()[0][:2]
    ('cpu', True)
    """
    thread_count = _import_cpu_backend()(None).thread_count
    rows = [Device("cpu", True, f"{thread_count} thread{'s' * (thread_count != 1)}")]
    try:
        device_count = gpus.count_devices()
    except DeviceError as error:
        return [*rows, Device("cuda", False, str(error))]
    for device_index in range(device_count):
        try:
            rows.append(Device(f"cuda:{device_index}", True, gpus.describe_device(device_index)))
        except DeviceError as error:
            rows.append(Device(f"cuda:{device_index}", False, str(error)))
    return rows


def resolve_device(device: str) -> str:
    """Check a `device` argument, and let the environment say what "auto" means."""
    source = "device"
    if isinstance(device, str):
        if device == "auto":
            source, device = DEVICE_VARIABLE, os.environ.get(DEVICE_VARIABLE) or device
        if device in ("auto", "cpu") or re.fullmatch(r"cuda(:[0-9]{1,9})?", device):
            return device
    raise ParameterError(source, '"auto", "cpu", "cuda" or "cuda:N"', device)


def run_on_selected_device[Result](
    job: Callable[[Backend], Result], space: Space, *, device: str, n_jobs: int | None
) -> tuple[Result, str]:
    """Run `job` on the backend that suits `space`; return its result and the device's name.

    The result is an array or a named tuple of arrays. They come back where `space.points` lives.
    Points on a GPU are clustered there: `placement` has moved them if they should not be.
    """
    input_device_index = get_device_index(space.points)
    if input_device_index is not None:
        logger.debug("device: cuda:%d, which holds the data", input_device_index)
        return _run_on_gpu(job, space, input_device_index)
    if (device := resolve_device(device)) != "auto":
        logger.debug("device: %s, as requested", device)
    if device.startswith("cuda"):
        return _run_on_gpu(job, space, None if device == "cuda" else int(device.partition(":")[2]))
    backend = _import_cpu_backend()(n_jobs)
    if device == "auto":
        if space.points.size >= cost_model.MIN_GPU_VALUES:
            return _run_on_faster_device(job, space, backend)
        logger.debug("device: cpu, since shape %s is too small for a GPU", space.points.shape)
    return job(backend), backend.name


def compute_row_lengths(points: Array, n_jobs: int | None) -> Array:
    """`Backend.compute_row_lengths`, on the device that holds `points`."""
    input_device_index = get_device_index(points)
    if input_device_index is None:
        return _import_cpu_backend()(n_jobs).compute_row_lengths(points)
    with gpus.activate_device(input_device_index) as backend:
        return backend.compute_row_lengths(points)


def find_true_indices(flags: Array, device: str, n_jobs: int | None) -> Array:
    """`flatnonzero` of `flags` from a job on `device`, where they are."""
    # After a fit on a GPU, loading the CPU's kernels would take longer than this saves.
    if device != "cpu" or get_device_index(flags) is not None or not len(flags):
        return flags.nonzero()[0]
    return _import_cpu_backend()(n_jobs).find_true_indices(flags)


def warn_of_fallback(error: DeviceError) -> None:
    """Warn that "auto" falls back, once for each reason. Having no GPU needs no warning."""
    token = object()  # `setdefault` stores only the first thread's
    is_first = _warned_reasons.setdefault(error.reason, token) is token
    if is_first and not isinstance(error, NoDeviceError):
        warnings.warn(f"Using the CPU: {error}", RuntimeWarning, stacklevel=2)


class _ObservedBackend:
    """A `Backend` whose indexes also report their progress to `observe`, which may raise."""

    def __init__(self, backend: Backend, observe: ProgressCallback) -> None:
        self.name, self.xp, self.compute_row_lengths = (
            backend.name,
            backend.xp,
            backend.compute_row_lengths,
        )
        self._backend, self._observe = backend, observe

    def build_index(self, space: Space, report_progress: ProgressCallback | None = None) -> Index:
        return self._backend.build_index(space, self._add_observer(report_progress))

    def build_nearest_index(
        self,
        space: Space,
        conversion: EpsConversion,
        report_progress: ProgressCallback | None = None,
    ) -> NearestIndex:
        return self._backend.build_nearest_index(
            space, conversion, self._add_observer(report_progress)
        )

    def _add_observer(self, report_progress: ProgressCallback | None) -> ProgressCallback:
        def report_and_observe(fraction: float) -> None:
            if report_progress:
                report_progress(fraction)
            self._observe(fraction)

        return report_and_observe


class _CancelledError(Exception):
    """Stops a job whose result is no longer needed."""


def _run_on_faster_device[Result](
    job: Callable[[Backend], Result], space: Space, cpu: Any
) -> tuple[Result, str]:
    """Start on the GPU if the cost model prefers it, or move there if the CPU proves slow."""
    from dbscan_gpu_kernels.cpu import read_run_clock

    estimate = cost_model.JobEstimate(space, cpu.thread_count)
    gpu_outcome: tuple[Result, str] | None = None
    has_tried_gpu = False

    def try_gpu() -> None:
        nonlocal gpu_outcome, has_tried_gpu
        if not has_tried_gpu and estimate.prefers_gpu():
            has_tried_gpu = True
            gpu_outcome = _time_on_gpu(job, space, estimate)

    def observe_progress(fraction: float) -> None:
        # The GPU runs inside the callback, so that the CPU's work is not lost if it fails.
        if estimate.observe_cpu_progress(fraction, elapsed_seconds := read_run_clock() - start):
            try_gpu()
        if gpu_outcome:
            estimate.record_cpu_seconds(elapsed_seconds + estimate.cpu_seconds)
            raise _CancelledError

    try_gpu()
    if not gpu_outcome:
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("device: cpu; %s", str(estimate))
        start = read_run_clock()
        with suppress(_CancelledError):
            result = job(_ObservedBackend(cpu, observe_progress))
            estimate.record_cpu_seconds(read_run_clock() - start)
            return result, cpu.name
    assert gpu_outcome
    return gpu_outcome


def _time_on_gpu[Result](
    job: Callable[[Backend], Result], space: Space, estimate: cost_model.JobEstimate
) -> tuple[Result, str] | None:
    """Run `job` on the current GPU and record its time, or warn and return None."""
    logger.debug("device: cuda; %s", str(estimate))
    check_count, start = len(gpus.check_cache.outcomes), perf_counter()
    try:
        outcome = _run_on_gpu(job, space, None)
    except DeviceError as error:
        logger.debug("device: cpu, since %s", str(error))
        warn_of_fallback(error)
        return None
    includes_startup = len(gpus.check_cache.outcomes) != check_count
    estimate.record_gpu_seconds(None if includes_startup else perf_counter() - start)
    return outcome


def _run_on_gpu[Result](
    job: Callable[[Backend], Result], space: Space, device_index: int | None
) -> tuple[Result, str]:
    if device_index is not None and gpus.would_open_other_context(device_index):
        return _run_in_own_thread(job, space, device_index)
    with gpus.activate_device(device_index) as backend:
        gpus.require_memory(backend, space)
        return _collect_result(job(backend), backend, space), backend.name


def _run_in_own_thread[Result](
    job: Callable[[Backend], Result], space: Space, device_index: int
) -> tuple[Result, str]:
    """The current device belongs to a thread, so this one's need not be changed and restored."""
    import cupy

    is_cancelled, allocator = threading.Event(), cupy.cuda.get_allocator()

    def check_cancelled(fraction: float) -> None:
        if is_cancelled.is_set():
            raise _CancelledError

    def run_job() -> tuple[Result, str]:
        with gpus.translate_cuda_errors(), cupy.cuda.using_allocator(allocator):
            cupy.cuda.Device(device_index).use()
            return _run_on_gpu(lambda gpu: job(_ObservedBackend(gpu, check_cancelled)), space, None)

    with ThreadPoolExecutor(1) as executor:
        try:
            return executor.submit(run_job).result()
        finally:
            is_cancelled.set()


def _collect_result[Result](result: Result, backend: Backend, space: Space) -> Result:
    # Launch errors are asynchronous, and must surface while a fallback is still possible.
    backend.xp.cuda.get_current_stream().synchronize()
    converted: Result = map_arrays(lambda array: convert_to_input_type(array, space.points), result)
    return converted


@cache
def _import_cpu_backend() -> Any:
    """The class, imported late because Numba is slow to import."""
    from dbscan_gpu_kernels.cpu import CpuBackend

    return CpuBackend
