"""The CPU kernel variants that this process has compiled or loaded from the cache."""

import sys
from collections import Counter
from collections.abc import Callable

from numba.core.dispatcher import Dispatcher


def find_new_variants(call: Callable[[], object]) -> list[str]:
    """Run `call`; return the kernels that it would have compiled, had the disk cache been empty."""
    initial_counts = _count_variants()
    call()
    return sorted(_count_variants() - initial_counts)


def _count_variants() -> Counter[str]:
    return Counter(
        {
            f"{value.__module__}.{value.__name__}".removeprefix("dbscan_gpu_kernels."): len(
                value.overloads
            )
            for module_name, module in list(sys.modules.items())
            if module_name.startswith("dbscan_gpu")
            for value in vars(module).values()
            if isinstance(value, Dispatcher)
        }
    )
