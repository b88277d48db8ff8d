"""Translation of a function's bytecode to Numba IR in SSA form, which its variants share."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core import analysis, bytecode, interpreter, ir, ir_utils, ssa, transforms
from numba.core.rewrites.static_binop import DetectStaticBinops
from numba.core.rewrites.static_getitem import RewriteConstGetitems, RewriteConstSetitems
from numba.core.rewrites.static_raise import RewriteConstRaises

_REWRITES = (RewriteConstGetitems, RewriteConstSetitems, RewriteConstRaises, DetectStaticBinops)
_FOLDED_OPERATORS = (operator.add, operator.sub, operator.mul, operator.pow, operator.lshift)


def translate_function(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Return the IR of `function`, which must not be modified, without its dead branches."""
    return _translate_bytecode(function, tuple(each == types.none for each in argument_types))


@cache
def _translate_bytecode(function: Callable[..., Any], none_flags: tuple[bool, ...]) -> Any:
    identity = bytecode.FunctionIdentity.from_function(function)
    function_ir = interpreter.Interpreter(identity).interpret(bytecode.ByteCode(identity))
    function_ir.blocks = transforms.canonicalize_cfg(function_ir.blocks)
    _fold_constants(function_ir)
    analysis.dead_branch_prune(
        function_ir, [types.none if is_none else types.Any for is_none in none_flags]
    )
    for rewrite in (rewrite_class() for rewrite_class in _REWRITES):
        for label, block in function_ir.blocks.items():
            if rewrite.match(function_ir, block, None, None):
                function_ir.blocks[label] = rewrite.apply()
    ssa.reconstruct_ssa(function_ir)
    function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)
    return function_ir


def _fold_constants(function_ir: Any) -> None:
    """Evaluate integer expressions such as `2**LANES - 1`, for which Numba would compile a loop."""
    for block in function_ir.blocks.values():
        constants: dict[str, int] = {}
        for statement in block.find_insts(ir.Assign):
            name, value = statement.target.name, _evaluate_integer(statement.value, constants)
            constants.pop(name, None)
            if value is not None:
                constants[name] = value
                statement.value = ir.Const(value, statement.loc)
    function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)


def _evaluate_integer(expression: Any, constants: dict[str, int]) -> int | None:
    """Return the value of `expression` if it is a known int64, and otherwise None."""
    value = None
    if isinstance(expression, ir.Const | ir.Global | ir.FreeVar):
        value = expression.value
    elif isinstance(expression, ir.Expr) and expression.op == "binop":
        left, right = constants.get(expression.lhs.name), constants.get(expression.rhs.name)
        # The bound keeps a power or a shift small.
        if expression.fn in _FOLDED_OPERATORS and left is not None and right in range(64):
            value = expression.fn(left, right)
    return value if type(value) is int and -(2**63) <= value < 2**63 else None
