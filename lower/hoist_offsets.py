"""Read the data that places a border once, before the loop that crosses the border.

Requires scalar loop IR whose checks are still `Checked` indices. In `A[c - w[t]] if c >= w[t]`,
nothing is known of `w[t]`, since memory may change. Bound to a variable, it is a size like any
other: a guard on it becomes a loop's bound, and partitioning takes the choice and the bounds check
out of the steady state. A load moves only if it is provably inside an input.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..ir.arith.affine import affine
from ..ir.arith.analyzer import Analyzer
from ..ir.arith.conditions import negate
from ..ir.arith.interval import holds_everywhere
from ..ir.buffer import Buffer
from ..ir.dtype import INDEX, INT32, INT64, DType
from ..ir.expr import (
    FALSE,
    TRUE,
    ZERO,
    Apply,
    Checked,
    Const,
    Expr,
    Load,
    Var,
    apply,
    index_constant,
    operator_of,
)
from ..ir.operators import all_of
from ..ir.statement import (
    NOTHING,
    Bind,
    For,
    Function,
    If,
    Statement,
    all_expressions,
    block,
    buffers_used,
    map_children,
    walk,
)
from ..ir.traverse import memory_nodes, post_order, rebuild, transform
from .loop_tools import enter_loop, entry_facts, loop_range
from .simplify_loops import Scope, Simplifier

# An innermost loop with fewer iterations is not worth cutting.
_SHORTEST_SCALAR_LOOP = 16
_SHORTEST_VECTOR_LOOP = 512  # more than a row of a register tile
# With terms and factors up to these, an exact sum stays within 64 bits.
_LARGEST_TERM = 1 << 44
_LARGEST_FACTOR = 1 << 12
_ORDERINGS = ("lt", "le", "gt", "ge")
_CLAMPS = ("min", "max", "abs")
_SUMS = ("add", "sub", "neg")


def _is_border(node: Expr) -> bool:
    """Whether `node` tests or clamps an integer, as making an index of 64 bits does too."""
    operator = operator_of(node)
    if operator in _ORDERINGS:
        return node.dtype.lanes == 1 and node.operands[0].dtype.is_integer
    is_clamp = operator in _CLAMPS or (operator == "cast" and node.operands[0].dtype is INT64)
    return node.dtype is INDEX and (is_clamp or isinstance(node, Checked))


def _fits(value: Expr, dtype: DType) -> Expr:
    least, greatest = max(dtype.limits[0], -_LARGEST_TERM), min(dtype.limits[1], _LARGEST_TERM)
    return (value >= index_constant(least)) & (value <= index_constant(greatest))


class _Widener:
    """Integers of the front end's dtypes as indices, which they equal unless they wrap."""

    def __init__(self, inner: set[Var]):
        self.inner = inner
        self.premises: list[Expr] = []

    def widen(self, root: Expr) -> Expr | None:
        """`root` as an index, under the premises that this adds."""
        if root.dtype is INDEX:
            return root
        if isinstance(root, Var) and root not in self.inner:
            # Where the cast saturates, it still compares with a term as `root` does.
            return Apply("cast", INDEX, root)
        premises: list[Expr] = []
        values: dict[int, Expr] = {}
        for node in post_order([root], lambda node: node.dtype is not INDEX):
            value = self._congruent(node, values, premises) if node.dtype.is_integer else None
            if value is None and node.dtype.is_integer and self.inner.isdisjoint(node.variables):
                value = Apply("cast", INDEX, node)
                premises += [_fits(value, node.dtype)] if node.dtype.bits > 32 else []
            if value is not None:
                values[id(node)] = value
        if id(root) not in values:
            return None
        self.premises += [*premises, _fits(values[id(root)], root.dtype)]
        return values[id(root)]

    def _congruent(self, node: Expr, values: dict[int, Expr], premises: list[Expr]) -> Expr | None:
        """An index that gives `node` when it is wrapped to its dtype."""
        if node.dtype is INDEX:
            return node
        if isinstance(node, Const):
            return index_constant(int(node)) if abs(int(node)) <= _LARGEST_TERM else None
        operator = operator_of(node)
        # Whoever picks another dtype wants it to wrap.
        if node.dtype not in (INT32, INT64) or any(id(x) not in values for x in node.operands):
            return None
        operands = [values[id(each)] for each in node.operands]
        if operator in ("cast", "floormod", *_CLAMPS):
            pairs = zip(operands, node.operands, strict=True)
            premises += [_fits(value, x.dtype) for value, x in pairs if x.dtype is not INDEX]
            return operands[0] if operator == "cast" else apply(operator, *operands)
        if operator not in ("mul", *_SUMS):
            return None
        if operator == "mul" and not any(isinstance(each, Const) for each in operands):
            return None
        form = affine(apply(operator, *operands))
        is_small = all(abs(scale) <= _LARGEST_FACTOR for scale in form.coefficients.values())
        return form.to_expr() if is_small and abs(form.constant) <= _LARGEST_TERM else None


class _Rewriter:
    """Puts variables in place of some loads, and makes the borders that they place exact."""

    def __init__(self, names: dict[int, Var], inner: set[Var]):
        self.names, self.inner = names, inner
        self.offsets = set(names.values())

    def _is_placed(self, node: Expr) -> bool:
        moves = not self.inner.isdisjoint(node.variables)
        return moves and not node.reads_memory and not self.offsets.isdisjoint(node.variables)

    def visit(self, statement: Statement, analyzer: Analyzer) -> tuple[Statement, Expr]:
        """The new statement, and a condition under which it does what the old one does."""
        widener = _Widener(self.inner)
        exprs = transform(
            statement.expressions(),
            lambda node, operands: self._visit_node(node, operands, widener),
            lambda node: node.reads_memory,
        )
        inside = enter_loop(analyzer, statement) if isinstance(statement, For) else analyzer
        results = [self.visit(child, inside) for child in statement.children()]
        premise = inside.simplify(all_of(premise for _, premise in results))
        result = statement.rebuilt(exprs, [child for child, _ in results])
        if isinstance(result, For):
            premise = holds_everywhere(premise, loop_range(result), analyzer)
        elif isinstance(result, If) and result.otherwise is NOTHING and self._is_placed(exprs[0]):
            result = replace(result, likely=True)
        return result, analyzer.simplify(all_of([*widener.premises, premise]))

    def _visit_node(self, node: Expr, operands: Sequence[Expr], widener: _Widener) -> Expr:
        if id(node) in self.names:
            return self.names[id(node)]
        if not node.reads_memory:
            return node
        node = rebuild(node, operands)
        operator = operator_of(node)
        if operator == "if_then_else" and self._is_placed(operands[0]):
            # Partitioning takes the first side for the steady state, which should be the dearer.
            condition, taken, otherwise = operands
            if len(memory_nodes([otherwise])) > len(memory_nodes([taken])):
                return apply(operator, negate(condition), otherwise, taken)
        elif operator == "cast" and node.dtype is INDEX and self._is_placed(node):
            widened = widener.widen(operands[0])
            return node if widened is None else widened
        elif operator in _ORDERINGS and _is_border(node) and self._is_placed(node):
            left, right = map(widener.widen, operands)
            return node if left is None or right is None else apply(operator, left, right)
        return node


def _rolled(statement: Statement) -> Statement:
    statement = map_children(statement, _rolled)
    if isinstance(statement, For) and statement.kind in ("vectorized", "unrolled"):
        return replace(statement, kind="serial")
    return statement


def _is_innermost(loop: For) -> bool:
    return loop.kind == "vectorized" or not any(isinstance(x, For) for x in walk(loop.body))


class _Hoister:
    def __init__(self, function: Function):
        used = buffers_used(function.body)
        buffers = [each for each in function.parameters if isinstance(each, Buffer)]
        self.inputs = {each for each in buffers if not used.get(each)}

    def visit(self, statement: Statement, analyzer: Analyzer) -> Statement:
        if isinstance(statement, If):
            sides = zip(statement.children(), (True, False), strict=True)
            children = [self.visit(x, analyzer.assuming(statement.condition, y)) for x, y in sides]
            return statement.rebuilt(statement.expressions(), children)
        if not isinstance(statement, For):
            return map_children(statement, lambda child: self.visit(child, analyzer))
        hoisted = self._hoist(statement, analyzer)
        return self._visit_body(statement, analyzer) if hoisted is None else hoisted

    def _visit_body(self, loop: Statement, analyzer: Analyzer) -> Statement:
        assert isinstance(loop, For)
        if loop.kind == "vectorized":
            return loop
        return map_children(loop, lambda body: self.visit(body, enter_loop(analyzer, loop)))

    def _hoist(self, loop: For, analyzer: Analyzer) -> Statement | None:
        if loop.kind == "unrolled" or loop.start.reads_memory or loop.stop.reads_memory:
            return None
        longest = analyzer.constant_bounds(loop.stop - loop.start)[1]
        shortest = _SHORTEST_VECTOR_LOOP if loop.kind == "vectorized" else _SHORTEST_SCALAR_LOOP
        if longest is not None and longest < shortest and _is_innermost(loop):
            return None
        inner = {each.var for each in walk(loop) if isinstance(each, For | Bind)}
        loads = {id(load): load for load in self._offsets(loop, inner, analyzer)}
        if not loads:
            return None
        names = {key: Var(f"{x.buffer.name}.value", x.dtype) for key, x in loads.items()}
        exact, premise = _Rewriter(names, inner).visit(loop, analyzer)
        if premise is FALSE or not inner.isdisjoint(premise.variables):
            return None
        known = analyzer.assuming(premise)
        result = Simplifier().visit(self._visit_body(exact, known), Scope(known, {}))
        if premise is not TRUE:
            # Only an offset of billions makes the arithmetic wrap, so that copy is kept short.
            result = If(premise, result, _rolled(loop))
        return block([*(Bind(names[key], load) for key, load in loads.items()), result])

    def _offsets(self, loop: For, inner: set[Var], analyzer: Analyzer) -> Iterator[Load]:
        """The loads of each border that moves with `loop`, if they can all be made before it."""
        lanes = {x.var for x in walk(loop) if isinstance(x, For) and _is_innermost(x)}
        for node in memory_nodes(all_expressions(loop.body)):
            if loop.var not in node.variables or not _is_border(node):
                continue
            # An index that no innermost loop moves is worked out once for a whole row anyway.
            if node.dtype is INDEX and lanes.isdisjoint(node.variables):
                continue
            reads = [each for each in memory_nodes([node]) if not isinstance(each, Apply)]
            reads = [each for each in reads if each is not node]
            are_movable = all(self._is_movable(each, inner, analyzer) for each in reads)
            if are_movable and _moves_evenly(node, loop.var):
                yield from (each for each in reads if isinstance(each, Load))

    def _is_movable(self, node: Expr, inner: set[Var], analyzer: Analyzer) -> bool:
        if not isinstance(node, Load) or not inner.isdisjoint(node.variables):
            return False
        is_plain = len(node.indices) == len(node.buffer.shape) and node.dtype.lanes == 1
        if not is_plain or node.mask is not TRUE or node.buffer not in self.inputs:
            return False
        pairs = zip(node.indices, node.buffer.shape, strict=True)
        return all(analyzer.can_prove((i >= ZERO) & (i < extent)) for i, extent in pairs)


def _moves_evenly(border: Expr, var: Var) -> bool:
    """Whether `var` is only added, scaled by constants and clamped, so that a cut can be found."""
    for node in post_order(border.operands, lambda node: var in node.variables):
        if node is var or var not in node.variables:
            continue
        operator = operator_of(node)
        is_scaled = operator == "mul" and any(isinstance(x, Const) for x in node.operands)
        # Only as an index can a remainder be told from a gather.
        is_wrap = operator == "floormod" and node.dtype is INT64
        is_linear = is_scaled or is_wrap or operator in ("cast", *_SUMS, *_CLAMPS)
        if not is_linear or not node.dtype.is_integer:
            return False
    return True


def hoist_offsets(function: Function) -> Function:
    if not any(map(_is_border, memory_nodes(all_expressions(function.body)))):
        return function
    return function.with_body(_Hoister(function).visit(function.body, entry_facts(function)))
