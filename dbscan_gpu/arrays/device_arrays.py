"""Arrays that are already on a GPU, through DLPack or the CUDA array interface."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from dbscan_gpu_kernels.contract import Array
from dbscan_gpu_kernels.cuda import import_cupy

# DLPack's codes for CUDA memory, plain and managed.
CUDA_MEMORY = (2, 13)


def get_device_index(X: Any) -> int | None:
    """The GPU that holds `X`, or None for anything on the host."""
    if isinstance(X, np.ndarray) or not hasattr(X, "__dlpack_device__"):
        return None
    try:
        memory, device_index = X.__dlpack_device__()
    except (BufferError, TypeError):  # sharded, or of a type that DLPack lacks
        return None
    return int(device_index) if memory in CUDA_MEMORY else None


def unwrap_gpu_data(X: Any) -> Any:
    """Return a cuDF frame or series, or an array that lacks DLPack, as a CuPy array on its GPU.

    cuDF data that such an array would not hold exactly becomes pandas'. Anything else is unchanged.
    """
    if isinstance(X, np.ndarray) or hasattr(X, "__dlpack_device__"):
        return X
    if hasattr(type(X), "to_cupy"):
        return _convert_cudf(X)
    if not hasattr(X, "__cuda_array_interface__"):
        return X
    try:
        cupy = import_cupy()
    except ImportError:
        return X  # NumPy then asks it for a host copy
    address = X.__cuda_array_interface__["data"][0]
    device_index = cupy.cuda.runtime.pointerGetAttributes(address).device if address else None
    with cupy.cuda.Device(device_index):
        return cupy.asarray(X)


def is_cupy(X: Any) -> bool:
    """Whether `X` is a CuPy array."""
    return is_instance_of(X, "cupy", "ndarray")


def view_as_cupy(X: Any) -> Array:
    """A CuPy view of an array on a GPU, safe to read on that GPU's current CuPy stream."""
    if is_cupy(X):
        return X
    import cupy

    # The producer makes the consumer's stream wait for its own, and streams belong to a device.
    device_index = get_device_index(X)
    # PyTorch exports only from its own current device, which can differ from the runtime's.
    is_tensor = is_instance_of(X, "torch", "Tensor")
    torch_device = sys.modules["torch"].cuda.device(device_index) if is_tensor else nullcontext()
    with cupy.cuda.Device(device_index), torch_device:
        return cupy.from_dlpack(_make_exportable(X))


def copy_to_host(X: Any) -> Any:
    """A NumPy copy of an array on a GPU. Anything else is returned as it is."""
    if X is None:
        return None
    if hasattr(type(X), "to_cupy"):
        return X.to_pandas()
    X = unwrap_gpu_data(X)
    if get_device_index(X) is None:
        return X
    if is_cupy(X):
        return X.get()
    X = _make_exportable(X)
    return np.asarray(X.cpu() if is_instance_of(X, "torch", "Tensor") else X)


def convert_to_input_type(result: Array, X: Any) -> Any:
    """A NumPy or CuPy array as the type of `X`, where `X` is. Host input gets NumPy."""
    device_index = get_device_index(X)
    # No GPU array holds datetime64.
    if device_index is None or (isinstance(result, np.ndarray) and result.dtype.kind in "mM"):
        return copy_to_host(result)
    if get_device_index(result) != device_index:
        result = copy_to_host(result)
    if is_instance_of(X, "torch", "Tensor"):
        library = sys.modules["torch"]
    elif hasattr(X, "__array_namespace__") and not is_cupy(X):
        library = X.__array_namespace__()
    else:
        library = None
    if library is not None and isinstance(result, np.ndarray):
        return library.asarray(result, device=X.device)
    import cupy

    with cupy.cuda.Device(device_index):
        return cupy.asarray(result) if library is None else library.from_dlpack(result)


def map_arrays(convert: Callable[[Any], Any], value: Any) -> Any:
    """Apply `convert` to an array, or to each array in a tuple, named or not."""
    if not isinstance(value, tuple):
        return convert(value) if hasattr(value, "__dlpack__") else value
    parts = (map_arrays(convert, part) for part in value)
    return getattr(value, "_make", tuple)(parts)


def _convert_cudf(X: Any) -> Any:
    dtypes = set(X.dtypes) if X.ndim == 2 else {X.dtype}
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes) and len(X):
        array = X.to_cupy()
        # Columns of several types become float64, which rounds integers beyond 2^53.
        if len(dtypes) == 1 or bool(abs(array).max() < 2**53):
            return array
    return X.to_pandas()


def _make_exportable(X: Any) -> Any:
    # CuPy and NumPy have no bfloat16 of their own; float32 holds every value.
    is_bfloat16 = "bfloat16" in str(X.dtype)
    if is_instance_of(X, "torch", "Tensor"):
        return X.detach().float() if is_bfloat16 else X.detach()
    return X.astype("float32") if is_bfloat16 else X


def is_instance_of(X: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that the caller does not use."""
    return isinstance(X, getattr(sys.modules.get(module), name, ()))
