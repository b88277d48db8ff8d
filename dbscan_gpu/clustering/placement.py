"""Keep a whole call, its validation included, on the GPU that holds its input."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dbscan_gpu.arrays.device_arrays import (
    convert_to_input_type,
    copy_to_host,
    get_device_index,
    map_arrays,
    unwrap_gpu_data,
    view_as_cupy,
)
from dbscan_gpu.arrays.validation import get_column_names
from dbscan_gpu.errors import DeviceError
from dbscan_gpu.metrics.column_order import check_column_order
from dbscan_gpu.parameters import Settings
from dbscan_gpu.runtime import gpus
from dbscan_gpu.runtime.dispatch import warn_of_fallback
from dbscan_gpu.search.selection import has_tree_kernel


def run_on_input_device[Result](
    function: Callable[..., Result], X: Any, settings: Settings, *arguments: Any
) -> Result:
    """Call `function(X, settings, *arguments)`, with each array as CuPy or host data.

    Its array, or tuple of arrays, is returned as the type of `X`, on the device of `X`.
    """
    if type(X) is np.ndarray:
        return function(X, settings, *map(copy_to_host, arguments))
    check_column_order(get_column_names(X), settings.metric)
    data = unwrap_gpu_data(X)
    device_index = get_device_index(data)
    if device_index is None:
        return function(copy_to_host(X), settings, *map(copy_to_host, arguments))

    if settings.device == "cuda":
        settings = settings._replace(device=f"cuda:{device_index}")
    if settings.device in ("auto", f"cuda:{device_index}"):
        is_resident = has_tree_kernel(data, settings)
        try:
            with gpus.activate_device(device_index):
                return _transfer_and_call(function, X, data, settings, arguments, is_resident)
        except DeviceError as error:
            if settings.device != "auto":
                raise
            warn_of_fallback(error)
            settings = settings._replace(device="cpu")
    # Not every pair of GPUs has peer access, so another GPU gets the data from the host too.
    with gpus.translate_cuda_errors():
        return _transfer_and_call(function, X, data, settings, arguments, is_resident=False)


def _transfer_and_call[Result](
    function: Callable[..., Result],
    X: Any,
    data: Any,
    settings: Settings,
    arguments: tuple[Any, ...],
    is_resident: bool,
) -> Result:
    """`data` is the GPU array of `X`. If `is_resident`, arrays on that GPU stay there.

    The arrays are local to this frame, so that `translate_cuda_errors` can release them.
    """
    if is_resident:
        device_index = get_device_index(data)
        arrays = [
            view_as_cupy(array) if get_device_index(array) == device_index else copy_to_host(array)
            for array in (data, *map(unwrap_gpu_data, arguments))
        ]
    else:
        arrays = [copy_to_host(array) for array in (X, *arguments)]
    result = function(arrays[0], settings, *arrays[1:])
    converted: Result = map_arrays(lambda array: convert_to_input_type(array, data), result)
    return converted
