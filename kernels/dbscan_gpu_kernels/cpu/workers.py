"""Worker threads that wait for kernel calls in compiled code.

A fit is a dozen short kernel calls. Handing each to a Python thread would cost every worker a
wake-up and a turn at the interpreter lock, which is serial time. These workers never take that
lock: they spin briefly after a call, then block until the next.
"""

import ctypes
import os
import platform
import threading
import time
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.emitter import (
    I32,
    I64,
    Emitter,
    define_intrinsic,
    infer_int64,
    infer_none,
)
from dbscan_gpu_kernels.cpu.jit import kernel
from dbscan_gpu_kernels.cpu.memory import atomic_load, exchange_if_equal
from dbscan_gpu_kernels.cpu.work_queue import (
    BATCH_STOP,
    CLAIM_COUNTS,
    COST_QUOTA,
    CURSOR,
    IS_CANCELLED,
    MAX_SEGMENTS,
    NATIVE_FUNCTION_TYPE,
    SEGMENT,
    SEGMENT_COUNT,
    SEGMENTS_LEFT,
    THREAD_STATE_SIZE,
    UNLIMITED,
    WorkQueue,
)

MAX_THREADS = 1024

# Further indices into the shared state. The thread states follow the claim counts.
WORKER_COUNT, RUN_CALL, HAS_FAILED, ACQUIRE_LOCK, RELEASE_LOCK = range(3, 8)
THREAD_STATES = CLAIM_COUNTS + MAX_SEGMENTS * THREAD_STATE_SIZE

# Further indices into a worker's thread state, and the values of its STATUS.
STATUS, LOCK = 0, 1
IDLE, ASSIGNED, RUNNING, BLOCKED = range(4)

# About 0.2 ms, which outlasts the Python code between two calls of one fit.
HAS_PAUSE = platform.machine().lower() in ("x86_64", "amd64")
SPIN_COUNT = 2**13 if HAS_PAUSE else 2**18

# How long the calling thread sleeps between checks on workers with long items.
POLL_SECONDS = 0.001


@define_intrinsic(infer_none)
def _pause(emitter: Emitter) -> None:
    if HAS_PAUSE:
        function_type = ir.FunctionType(ir.VoidType(), [])
        pause = cgutils.get_or_insert_function(emitter.module, function_type, "llvm.x86.sse2.pause")
        emitter.call(pause, [])


@define_intrinsic(infer_none)
def _acquire_lock(emitter: Emitter, acquire_address: Any, lock: Any) -> None:
    function_type = ir.FunctionType(I32, [I64, I32])
    emitter.call(emitter.inttoptr(acquire_address, function_type.as_pointer()), [lock, I32(1)])


@define_intrinsic(infer_int64)
def _run_call(emitter: Emitter, address: Any, shared_address: Any, thread_address: Any) -> Any:
    function = emitter.inttoptr(address, NATIVE_FUNCTION_TYPE.as_pointer())
    return emitter.call(function, [shared_address, thread_address])


@define_intrinsic(infer_int64)
def _get_start_address(emitter: Emitter) -> Any:
    """Define `start_workers` of work_queue.py, and return its address."""
    function = ir.Function(emitter.module, NATIVE_FUNCTION_TYPE, "start_workers")
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    state = builder.inttoptr(function.args[0], I64.as_pointer())

    def get_pointer(index: int, worker: Any = None) -> Any:
        pointer = builder.gep(state, [I64(index)])
        if worker is None:
            return pointer
        return builder.gep(pointer, [builder.mul(worker, I64(THREAD_STATE_SIZE))])

    builder.store(function.args[1], get_pointer(RUN_CALL))
    release_type = ir.FunctionType(ir.VoidType(), [I64]).as_pointer()
    release_lock = builder.inttoptr(builder.load(get_pointer(RELEASE_LOCK)), release_type)
    with cgutils.for_range(builder, builder.load(get_pointer(WORKER_COUNT))) as loop:
        status_pointer = get_pointer(THREAD_STATES + STATUS, loop.index)
        status = builder.atomic_rmw("xchg", status_pointer, I64(ASSIGNED), "acq_rel")
        with builder.if_then(builder.icmp_signed("==", status, I64(BLOCKED))):
            builder.call(
                release_lock, [builder.load(get_pointer(THREAD_STATES + LOCK, loop.index))]
            )
    builder.ret(I64(0))
    return emitter.ptrtoint(function, I64)


@kernel
def _serve_calls(state: NDArray[np.int64], address: int, worker: int) -> int:
    """Run each call that `worker` is assigned, forever. With -1, return `start_workers` instead."""
    offset = THREAD_STATES + worker * THREAD_STATE_SIZE
    while worker >= 0:
        for _ in range(SPIN_COUNT):
            if atomic_load(state, offset + STATUS) == ASSIGNED:
                break
            _pause()
        if exchange_if_equal(state, offset + STATUS, ASSIGNED, RUNNING) == ASSIGNED:
            state[offset + CURSOR] = state[offset + BATCH_STOP] = 0
            state[offset + COST_QUOTA] = UNLIMITED
            state[offset + SEGMENT], state[offset + SEGMENTS_LEFT] = (
                worker + 1,
                state[SEGMENT_COUNT],
            )
            if _run_call(state[RUN_CALL], address, address + 8 * offset):
                state[HAS_FAILED] = state[IS_CANCELLED] = 1
            exchange_if_equal(state, offset + STATUS, RUNNING, IDLE)
        elif exchange_if_equal(state, offset + STATUS, IDLE, BLOCKED) == IDLE:
            _acquire_lock(state[ACQUIRE_LOCK], state[offset + LOCK])
    return int(_get_start_address())


@kernel
def _join_workers(state: NDArray[np.int64]) -> bool:
    """Withdraw the call from workers that have not started; return whether the others finished."""
    for worker in range(state[WORKER_COUNT]):
        index = THREAD_STATES + worker * THREAD_STATE_SIZE + STATUS
        for _ in range(8 * SPIN_COUNT):
            if atomic_load(state, index) != RUNNING:
                break
            _pause()
        if exchange_if_equal(state, index, ASSIGNED, IDLE) == RUNNING:
            return False
    return True


_allocate_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))


def _allocate_held_lock() -> int:
    """Return a lock on which a worker blocks until `start_workers` releases it."""
    lock: int | None = _allocate_lock()
    if not lock:
        raise MemoryError("cannot allocate a lock for a worker thread")
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
    return lock


def _get_function_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class WorkerTeam:
    """The workers of one calling thread at a time, and their queue."""

    def __init__(self) -> None:
        size = THREAD_STATES + MAX_THREADS * THREAD_STATE_SIZE
        buffer = np.zeros(size + THREAD_STATE_SIZE, np.int64)
        self.state = buffer[-buffer.ctypes.data % 128 // 8 :][:size]
        self.work_queue = WorkQueue(self.state, np.zeros(THREAD_STATE_SIZE, np.int64))
        self.shared_state, self.thread_state = (state.data for state in self.work_queue)
        # These functions of Python's C API do not need the interpreter lock.
        self.state[ACQUIRE_LOCK] = _get_function_address(ctypes.pythonapi.PyThread_acquire_lock)
        self.state[RELEASE_LOCK] = _get_function_address(ctypes.pythonapi.PyThread_release_lock)
        self.start_address = _serve_calls(self.state, 0, -1)
        # The arguments of the running call, whose memory workers use without holding a reference.
        self.arguments: tuple[Any, ...] = ()
        self._started_count = 0

    def select_workers(self, worker_count: int) -> int:
        """Have up to `worker_count` workers take part in the next call; return their number."""
        try:
            while self._started_count < worker_count:
                self._start_worker(self._started_count)
                self._started_count += 1
        except RuntimeError:  # at interpreter shutdown, beyond the process's limit or with gevent
            pass
        self.shared_state[WORKER_COUNT] = worker_count = min(worker_count, self._started_count)
        return worker_count

    def _start_worker(self, worker: int) -> None:
        lock_index = THREAD_STATES + worker * THREAD_STATE_SIZE + LOCK
        if not self.state[lock_index]:  # a failed start leaves its lock
            self.state[lock_index] = _allocate_held_lock()
        caller_id = threading.get_native_id()

        def serve_calls() -> None:
            # With gevent's monkey patching, a `Thread` is a greenlet, which would block the caller.
            if threading.get_native_id() != caller_id:
                _serve_calls(self.state, self.state.ctypes.data, worker)

        thread = threading.Thread(
            target=serve_calls, name=f"dbscan_gpu_worker_{worker}", daemon=True
        )
        thread.start()
        if thread.native_id == caller_id:
            raise RuntimeError("threading.Thread does not start a native thread")

    def join_workers(self) -> None:
        """Return once no worker uses the call's arguments."""
        try:
            while not _join_workers(self.state):
                time.sleep(POLL_SECONDS)
        except BaseException:
            self.state[IS_CANCELLED] = 1
            self.join_workers()
            raise
        self.arguments = ()


_idle_teams: list[WorkerTeam] = []
if hasattr(os, "register_at_fork"):
    # A forked child inherits none of its parent's threads.
    os.register_at_fork(after_in_child=_idle_teams.clear)


def acquire_team() -> WorkerTeam:
    try:
        return _idle_teams.pop()
    except IndexError:
        return WorkerTeam()


def release_team(team: WorkerTeam) -> None:
    """Make `team`, whose workers must have been joined, available to any thread."""
    _idle_teams.append(team)
