"""How much work a computation is: its arithmetic operations and the bytes of its arguments.

Index arithmetic, comparisons and selections count as nothing, and a function such as `exp` as one
operation. Where a shape is symbolic or a loop's bounds depend on another loop, the count is a
sympy formula.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..driver.profiling.roofline import Roofline, operations_at_a_point, roofline_of
from ..ir.definition import Definition
from ..ir.dtype import FLOAT32, FLOAT64
from ..ir.expr import ZERO, Const, Expr, Var, operator_of
from ..ir.indexing import to_index
from ..ir.operation import ComputeOp, ExternOp, ScatterOp
from ..ir.tensor import Tensor
from ..ir.traverse import post_order
from .examples import shape_of
from .problem import Problem


class _NoFormula(Exception):
    """An extent depends on data, or on an operator that has no counterpart here."""


@dataclass(frozen=True)
class Work:
    """`operations` is None if it depends on data. Formulas are None if they are just numbers."""

    operations: int | None
    bytes: int
    operations_formula: str | None = None
    bytes_formula: str | None = None


@functools.cache
def _functions() -> dict[str | None, Callable[..., Any]]:
    import sympy

    # A remainder is written with floor, because sympy simplifies its own Mod wrongly.
    return {
        "add": operator.add,
        "sub": operator.sub,
        "mul": operator.mul,
        "neg": operator.neg,
        "cast": lambda value: value,
        "min": sympy.Min,
        "max": sympy.Max,
        "floordiv": lambda left, right: sympy.floor(sympy.S(left) / right),
        "floormod": lambda left, right: left - right * sympy.floor(sympy.S(left) / right),
    }


class _Formulas:
    def __init__(self, problem: Problem):
        self.symbols: dict[Var, Any] = {}
        self.known = {var.index: problem.value_of(var) for var in problem.variables}

    def symbol(self, var: Var) -> Any:
        import sympy

        if var not in self.symbols:
            self.symbols[var] = sympy.Dummy(var.name, integer=True, nonnegative=True)
        return self.symbols[var]

    def of(self, expr: Expr) -> Any:
        done: dict[int, Any] = {}
        for node in post_order([expr]):
            if isinstance(node, Const):
                done[id(node)] = int(node)
            elif isinstance(node, Var):
                done[id(node)] = self.symbol(node.index)
            elif (function := _functions().get(operator_of(node))) is not None:
                done[id(node)] = function(*(done[id(each)] for each in node.operands))
            else:
                raise _NoFormula
        return done[id(expr)]

    def points(self, definition: Definition) -> Any:
        count: Any = 1
        for each in reversed(definition.domain):
            count = self.summed(count, each.var, each.start, each.extent)
        return count

    def summed(self, count: Any, var: Var, start: Expr, extent: Expr) -> Any:
        if var not in self.symbols or self.symbols[var] not in _symbols_in(count):
            return count * self.of(extent)
        import sympy

        first = self.of(start)
        return sympy.summation(count, (self.symbols[var], first, first + self.of(extent) - 1))

    def value(self, formula: Any) -> int:
        if not isinstance(formula, int):
            known = {x: self.known[var] for var, x in self.symbols.items() if var in self.known}
            formula = formula.subs(known).doit()
            if _symbols_in(formula):
                raise _NoFormula
        return max(int(formula), 0)

    def text(self, formula: Any) -> str | None:
        if not _symbols_in(formula):
            return None
        import sympy

        named = {symbol: sympy.Symbol(var.name) for var, symbol in self.symbols.items()}
        return str(sympy.factor_terms(sympy.expand(formula)).xreplace(named))


def _symbols_in(formula: Any) -> set[Any]:
    return set(getattr(formula, "free_symbols", ()))


def _operations(problem: Problem, formulas: _Formulas, at_most: bool) -> Any:
    total = 0
    for op in problem.operations:
        if isinstance(op, ExternOp):
            raise _NoFormula
        if isinstance(op, ComputeOp | ScatterOp):
            count = operations_at_a_point(op.definition) * formulas.points(op.definition)
            for loop in problem.loops_around(op):
                if loop.stop is not None and not at_most:
                    raise _NoFormula
                count = formulas.summed(count, loop.counter.index, ZERO, to_index(loop.count))
            total += count
    return total


def _bytes(tensors: Sequence[Tensor], formulas: _Formulas) -> Any:
    return sum(
        math.prod(formulas.of(to_index(extent)) for extent in tensor.shape)
        * (tensor.dtype.itemsize * tensor.dtype.lanes)
        for tensor in tensors
    )


def count_work(problem: Problem, at_most: bool = False) -> Work:
    """The work of one call at the problem's sizes. Each argument's bytes count once.

    With `at_most`, a loop that may stop early is taken to run all its steps.
    """
    formulas = _Formulas(problem)
    tensors = [x for x in (*problem.inputs, *problem.constants) if isinstance(x, Tensor)]
    tensors += problem.outputs
    size = sum(math.prod(shape_of(problem, each)) * each.dtype.itemsize for each in tensors)
    try:
        operations, traffic = _operations(problem, formulas, at_most), _bytes(tensors, formulas)
        texts = formulas.text(operations), formulas.text(traffic)
        return Work(formulas.value(operations), size, *texts)
    except _NoFormula:
        return Work(None, size)


def roofline(problem: Problem, work: Work, seconds: float) -> Roofline | None:
    """Where a kernel that took `seconds` on this CPU stands. None for a GPU."""
    if problem.target.is_gpu:
        return None
    dtype = FLOAT64 if any(x.dtype.scalar is FLOAT64 for x in problem.outputs) else FLOAT32
    return roofline_of(work.operations, work.bytes, dtype, seconds)
