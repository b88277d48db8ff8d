"""Loops in LLVM IR whose bodies are long enough that unrolling only slows compilation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from dbscan_gpu_kernels.cpu.emitter import I64, Emitter


@contextmanager
def emit_loop(
    emitter: Emitter, start: Any, stop: Any, step: int = 1, *, may_unroll: bool = False
) -> Iterator[Any]:
    """Emit a loop over `range(start, stop, step)`, which must not be empty; yield its index."""
    entry_block, body_block = emitter.block, emitter.append_basic_block()
    emitter.assume(emitter.icmp_signed("<", start, stop))
    emitter.branch(body_block)
    emitter.position_at_end(body_block)
    index = emitter.phi(I64)
    index.add_incoming(start, entry_block)
    yield index
    next_index = emitter.add(index, I64(step), flags=["nsw"])
    index.add_incoming(next_index, emitter.block)
    exit_block = emitter.append_basic_block()
    branch = emitter.cbranch(emitter.icmp_signed("<", next_index, stop), body_block, exit_block)
    if not may_unroll:
        module = emitter.module
        option = module.add_metadata(["llvm.loop.unroll.disable"])
        # A loop's metadata starts with a reference to itself, which `add_metadata` cannot express.
        metadata = ir.MDValue(module, [], name=str(len(module.metadata)))
        metadata.operands = (metadata, option)
        branch.set_metadata("llvm.loop", metadata)
    emitter.position_at_end(exit_block)
