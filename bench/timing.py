"""Timing of calls in this process."""

import time
from collections.abc import Callable

import numpy as np

MIN_ROUNDS = 3


def time_call(call: Callable[[], object]) -> float:
    """Return the duration of `call` in seconds."""
    start_time = time.perf_counter()
    call()
    return time.perf_counter() - start_time


def time_interleaved_calls(*calls: Callable[[], object], budget_seconds: float = 1) -> list[float]:
    """Return each call's median warm seconds. Interleaving cancels drift in machine speed."""
    for call in calls:
        call()
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + budget_seconds
    while len(rounds) < MIN_ROUNDS or time.perf_counter() < deadline:
        rounds.append([time_call(call) for call in calls])
    return [float(seconds) for seconds in np.median(rounds, axis=0)]
