"""Lowering of a kernel, and of every function that it calls, to one LLVM function.

Numba keeps each variable in a stack slot, and copies a whole tuple or array to read one field. Here
they are SSA values, whose fields resolve while lowering, so there is far less IR to optimise.
"""

import operator
from copy import copy
from functools import cache
from typing import Any

from llvmlite import ir as llvm_ir
from numba import types
from numba.core import cgutils, ir, lowering

from dbscan_gpu_kernels.cpu.compiler.arrays import get_array_field, get_item_pointer, is_item_index
from dbscan_gpu_kernels.cpu.compiler.callees import Callee, InlineFunction
from dbscan_gpu_kernels.cpu.compiler.inference import TypedFunction, infer_types
from dbscan_gpu_kernels.cpu.compiler.ranges import advance_iterator, create_unit_step_iterator
from dbscan_gpu_kernels.cpu.compiler.target import get_base_context
from dbscan_gpu_kernels.cpu.compiler.wrapper import (
    declare_kernel,
    define_wrapper,
    get_frame,
    load_arguments,
)


class _KernelBuilder(llvm_ir.IRBuilder):  # type: ignore[misc]
    def __init__(self, block: Any, kernel_lowering: "KernelLowering") -> None:
        super().__init__(block)
        self.kernel_lowering = kernel_lowering
        # Those of the function being lowered, which its callees do not inherit.
        self.fastmath_flags: tuple[str, ...] = ()

    def inline_call(self, callee: InlineFunction, argument_types: Any, values: Any) -> Any:
        """Emit the body of `callee`, and return its result."""
        caller_flags, self.fastmath_flags = self.fastmath_flags, callee.fastmath_flags
        function = infer_types(callee.function, argument_types)
        result = copy(self.kernel_lowering).lower_body(function, values)
        self.fastmath_flags = caller_flags
        return result

    def _insert(self, instruction: Any) -> None:
        if self.fastmath_flags and instruction.opname in ("fadd", "fsub", "fmul", "fdiv"):
            instruction.flags.extend(self.fastmath_flags)
        super()._insert(instruction)

    def extract_value(self, aggregate: Any, index: Any, name: str = "") -> Any:
        """Return the value that was inserted at `index`, if known, with no instruction."""
        source = aggregate
        while isinstance(source, llvm_ir.InsertValue) and len(source.indices) == 1:
            if source.indices[0] == index:
                return source.value
            source = source.aggregate
        return super().extract_value(aggregate, index, name)


class KernelLowering(lowering.Lower):  # type: ignore[misc]
    """Lowers the kernel; a copy, with the same builder, lowers each inlined call."""

    def init(self) -> None:
        """Skip the parent's analysis of which variables need a stack slot."""

    def lower_kernel(self, function: TypedFunction) -> None:
        self.emit_environment_object()
        self.function = declare_kernel(self.context, self.module, function.restype)
        entry_block = self.function.append_basic_block()
        self.builder = _KernelBuilder(entry_block, self)
        # The entry block stays open for stack slots.
        body_block = self.function.append_basic_block()
        self.builder.position_at_end(body_block)
        argument_types, frame = self.context.fndesc.argtypes, get_frame(self.function)
        arguments = load_arguments(self.context, self.builder, argument_types, frame)
        result = copy(self).lower_body(function, arguments)
        self.call_conv.return_value(
            self.builder, self.context.get_return_value(self.builder, function.restype, result)
        )
        self.builder.position_at_end(entry_block)
        self.builder.branch(body_block)
        define_wrapper(self.context, self.function, self.fndesc)
        self.library.add_ir_module(self.module)

    def lower_body(self, function: TypedFunction, arguments: Any) -> Any:
        """Emit `function` at the builder's position, and return its result."""
        self.fndesc, self.func_ir, self.fnargs = function, function.function_ir, arguments
        self.values: dict[str, Any] = {}
        blocks, builder = self.func_ir.blocks, self.builder
        if len(blocks) == 1:
            (block,) = blocks.values()
            if isinstance(block.terminator, ir.Return):
                self._lower_statements(block.body[:-1])
                return self.loadvar(block.terminator.value.name)

        self.blkmap = {label: builder.append_basic_block() for label in sorted(blocks)}
        builder.branch(self.blkmap[min(blocks)])
        phi_inputs = self._allocate_phi_slots()
        exit_blocks = []
        for label in function.block_order:
            builder.position_at_end(self.blkmap[label])
            *statements, terminator = blocks[label].body
            self._lower_statements(statements)
            for name, value in phi_inputs[label]:
                builder.store(self._cast_var(value, self.typeof(name)), self.phi_slots[name])
            if isinstance(terminator, ir.Return):
                exit_blocks.append((builder.block, self.loadvar(terminator.value.name)))
            else:
                self.lower_inst(terminator)
        return self._merge_results(exit_blocks)

    def _allocate_phi_slots(self) -> dict[int, list[tuple[str, Any]]]:
        """Return the (phi name, variable) pairs that each block must store."""
        self.phi_slots = {}
        phi_inputs: dict[int, list[tuple[str, Any]]] = {label: [] for label in self.blkmap}
        for block in self.func_ir.blocks.values():
            for statement in block.body:
                if not _is_phi(statement):
                    break
                name, phi = statement.target.name, statement.value
                value_type = self.context.get_value_type(self.typeof(name))
                self.phi_slots[name] = cgutils.alloca_once(self.builder, value_type)
                for label, value in zip(phi.incoming_blocks, phi.incoming_values, strict=True):
                    if value is not ir.UNDEFINED:
                        phi_inputs[label].append((name, value))
        return phi_inputs

    def _merge_results(self, exit_blocks: list[tuple[Any, Any]]) -> Any:
        builder = self.builder
        builder.position_at_end(merge_block := builder.append_basic_block())
        if len(exit_blocks) == 1:
            result = exit_blocks[0][1]
        else:
            result = builder.phi(self.context.get_value_type(self.fndesc.restype))
            for block, value in exit_blocks:
                result.add_incoming(value, block)
        for block, _ in exit_blocks:
            with builder.goto_block(block):
                builder.branch(merge_block)
        return result

    def _lower_statements(self, statements: list[Any]) -> None:
        for statement in statements:
            self.loc = statement.loc
            try:
                if isinstance(statement, ir.Assign):
                    name = statement.target.name
                    self.values[name] = self._lower_value(self.typeof(name), statement)
                elif isinstance(statement, ir.StaticSetItem) and isinstance(statement.index, int):
                    operands = statement.target, statement.index_var, statement.value
                    self.lower_setitem(*operands, self.fndesc.calltypes[statement])
                else:
                    self.lower_inst(statement)
            except Exception as error:
                error.add_note(f"while lowering {statement.loc}")
                raise

    def _lower_value(self, value_type: Any, statement: Any) -> Any:
        if isinstance(value_type, Callee):
            return self.context.get_dummy_value()
        if _is_phi(statement):
            return self.builder.load(self.phi_slots[statement.target.name])
        return self.lower_assign(value_type, statement)

    def loadvar(self, name: str) -> Any:
        return self.values[name]

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        if isinstance(result_type, types.RangeIteratorType) and expression.op == "getiter":
            iterator = create_unit_step_iterator(self.builder, self.loadvar(expression.value.name))
            if iterator is not None:
                return iterator
        elif expression.op == "iternext":
            if isinstance(self.typeof(expression.value.name), types.RangeIteratorType):
                return advance_iterator(self.builder, self.loadvar(expression.value.name))
        elif expression.op in ("getattr", "static_getitem", "pair_first", "pair_second"):
            field = self._read_field(expression)
            if field is not None:
                return self.context.cast(self.builder, *field, result_type)
        return super().lower_expr(result_type, expression)

    def _read_field(self, expression: Any) -> tuple[Any, Any] | None:
        """Return the value and type of a field of a tuple, pair or array, or None for any other."""
        owner, owner_type = self.loadvar(expression.value.name), self.typeof(expression.value.name)
        match expression.op, owner_type:
            case "pair_first", _:
                return self.builder.extract_value(owner, 0), owner_type.first_type
            case "pair_second", _:
                return self.builder.extract_value(owner, 1), owner_type.second_type
            case "getattr", types.BaseNamedTuple() if expression.attr in owner_type.fields:
                index = owner_type.fields.index(expression.attr)
            case "static_getitem", types.BaseTuple() if isinstance(expression.index, int):
                index = expression.index % len(owner_type)
            case "getattr", types.Array() if expression.attr == "size":
                return get_array_field(self.builder, owner_type, owner, "nitems"), types.intp
            case "getattr", types.Array() if expression.attr == "shape":
                shape = get_array_field(self.builder, owner_type, owner, "shape")
                return shape, types.UniTuple(types.intp, owner_type.ndim)
            case "static_getitem", types.Array() if isinstance(expression.index, int):
                signature = self.fndesc.calltypes[expression]
                arguments = expression, expression.value, expression.index_var, signature
                return self.lower_getitem(signature.return_type, *arguments), signature.return_type
            case _:
                return None
        return self.builder.extract_value(owner, index), owner_type[index]

    def lower_getitem(
        self, result_type: Any, expression: Any, array: Any, index: Any, signature: Any
    ) -> Any:
        if not is_item_index(*signature.args):
            return super().lower_getitem(result_type, expression, array, index, signature)
        array_type = signature.args[0]
        pointer = self._get_item_pointer(array, index, signature)
        item = self.context.unpack_value(
            self.builder, array_type.dtype, pointer, None if array_type.aligned else 1
        )
        return self.context.cast(self.builder, item, array_type.dtype, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        array_type, index_type, value_type = signature.args
        if not is_item_index(array_type, index_type):
            super().lower_setitem(array, index, value, signature)
            return
        pointer = self._get_item_pointer(array, index, signature)
        item = self.context.cast(
            self.builder, self._cast_var(value, value_type), value_type, array_type.dtype
        )
        self.context.pack_value(
            self.builder, array_type.dtype, item, pointer, None if array_type.aligned else 1
        )

    def _get_item_pointer(self, array: Any, index: Any, signature: Any) -> Any:
        array_type, index_type = signature.args[:2]
        values = self.loadvar(array.name), self._cast_var(index, index_type)
        return get_item_pointer(self.context, self.builder, array_type, index_type, *values)

    def lower_binop(self, result_type: Any, expression: Any, function: Any) -> Any:
        if function is operator.pow:  # Numba specialises for a constant exponent
            return super().lower_binop(result_type, expression, function)
        signature = self.fndesc.calltypes[expression]
        operands = map(self._cast_var, (expression.lhs, expression.rhs), signature.args)
        result = _get_operator_implementation(function, signature.args)(self.builder, [*operands])
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def lower_call(self, result_type: Any, expression: Any) -> Any:
        callee = self.typeof(expression.func.name)
        if not isinstance(callee, Callee):
            return super().lower_call(result_type, expression)
        signature = self.fndesc.calltypes[expression]
        values = self.fold_call_args(
            callee, signature, expression.args, expression.vararg, expression.kws
        )
        if isinstance(callee, InlineFunction):
            result = self.builder.inline_call(callee, signature.args, values)
        else:
            result = callee.function(self.context, self.builder, signature, values)
        if result is None:
            return self.context.get_dummy_value()
        return self.context.cast(self.builder, result, signature.return_type, result_type)


def _is_phi(statement: Any) -> bool:
    return (
        isinstance(statement, ir.Assign)
        and isinstance(statement.value, ir.Expr)
        and statement.value.op == "phi"
    )


@cache
def _get_operator_implementation(function: Any, operand_types: tuple[Any, ...]) -> Any:
    context = get_base_context()
    function_type = context.typing_context.resolve_value_type(function)
    signature = function_type.get_call_type(context.typing_context, operand_types, {})
    return context.get_function(function_type, signature)
