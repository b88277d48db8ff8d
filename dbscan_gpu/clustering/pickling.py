"""The versioned state that an estimator pickles."""

import pickle
from typing import Any

from dbscan_gpu.arrays.device_arrays import copy_to_host

type State = dict[str, Any]


def export_state(state: State, version: int) -> State:
    """`state` with its `version`, and on the host, so that it loads where there is no GPU."""
    return {name: copy_to_host(value) for name, value in state.items()} | {
        "_state_version": version
    }


def import_state(state: State, estimator_name: str, max_version: int) -> tuple[State, int]:
    """An exported `state` and its version, which is 1 if it has none."""
    state = dict(state)
    version = state.pop("_state_version", 1)
    if version > max_version:
        raise pickle.UnpicklingError(
            f"this pickled {estimator_name} has state version {version}, from a newer dbscan_gpu; "
            f"this one reads up to {max_version}"
        )
    return state, version
