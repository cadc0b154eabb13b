"""Moving index arithmetic from the front end's wrapping integers to the exact `index` type.

Arithmetic is exact where it forms an index or a bound, and where it is compared and made of
axes, sizes and constants alone. Everywhere else it wraps in its own dtype. This happens once,
on each operation as it was written, so inlining cannot change which rule applies.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from .dtype import INDEX, INT32
from .expr import (
    Address,
    Apply,
    Const,
    Expr,
    IntConst,
    Let,
    Load,
    TensorLoad,
    Var,
    apply,
    index_constant,
    operator_of,
)
from .semantics import COMPARISONS, INDEX_LIMIT
from .stated import Stated
from .statement import Bind, Block, For, Prefetch, Statement, Store, walk
from .traverse import post_order, rebuild, rewrite, substitute

_ARITHMETIC = {"add", "sub", "mul", "neg", "abs", "floordiv", "floormod", "truncdiv", "truncmod"}
_EXPANDED = frozenset((Let, Stated))
_CHOICES = ("select", "if_then_else")
# With a constant on the right, these are arithmetic by a power of two.
_BIT_OPERATORS = {"shl": "mul", "shr": "floordiv", "and": "floormod"}


class _Normalizer:
    """Finds, for each node, its value form and (for integers) its index form."""

    def __init__(self, axes: Collection[Var], data: Collection[Var], keeps_slopes: bool = False):
        self.expand = _expand_let if keeps_slopes else _plain
        self.axes = frozenset(axes)
        self.data = frozenset(data)
        self.values: dict[int, Expr] = {}
        self.indices: dict[int, Expr] = {}
        # Nodes made only of axes, sizes, constants and arithmetic.
        self.exact: set[int] = set()
        self.roots: list[Expr] = []

    def visit(self, roots: Sequence[Expr]) -> list[Expr]:
        roots = list(roots)
        nodes = post_order(roots, lambda node: id(node) not in self.values)
        if not _EXPANDED.isdisjoint(map(type, nodes)):
            roots = [rewrite(root, self.expand) for root in roots]
            nodes = post_order(roots, lambda node: id(node) not in self.values)
        self.roots += roots  # keeps the ids in the tables valid
        for node in nodes:
            if id(node) not in self.values:
                self.values[id(node)] = self._value(node)
                if node.dtype.is_integer and node.dtype.lanes == 1:
                    self._find_index(node)
        return roots

    def index(self, node: Expr) -> Expr:
        if id(node) in self.indices:
            return self.indices[id(node)]
        value = self.values[id(node)]
        if isinstance(value, Const):
            return index_constant(max(-INDEX_LIMIT, min(int(value.value), INDEX_LIMIT)))
        if operator_of(node) == "ramp":
            base, stride = map(self.index, node.operands)
            return Apply("ramp", INDEX.with_lanes(node.dtype.lanes), base, stride)
        return Apply("cast", INDEX.with_lanes(node.dtype.lanes), value)

    def _value(self, node: Expr) -> Expr:
        if isinstance(node, Var):
            is_axis = node in self.axes and node.dtype is not INDEX
            return Apply("cast", node.dtype, node.index) if is_axis else node
        if isinstance(node, TensorLoad | Address):
            return rebuild(node, [self.index(operand) for operand in node.operands])
        if isinstance(node, Load):
            indices = [self.index(index) for index in node.indices]
            return Load(node.buffer, indices, self.values[id(node.mask)])
        if operator_of(node) in COMPARISONS and self._compares_exactly(node):
            return node.with_operands([self.index(operand) for operand in node.operands])
        return rebuild(node, [self.values[id(operand)] for operand in node.operands])

    def _compares_exactly(self, node: Expr) -> bool:
        if not all(id(operand) in self.exact for operand in node.operands):
            return False
        # A 64-bit scalar argument may be too large for an index, unless it bounds an axis.
        return node.operands[0].dtype.bits < 64 or not self.axes.isdisjoint(node.variables)

    def _find_index(self, node: Expr) -> None:
        index = None
        exact = all(id(operand) in self.exact for operand in node.operands)
        if node.dtype is INDEX:
            index, exact = self.values[id(node)], not node.reads_memory
        elif not node.dtype.is_signed or node.dtype.bits < 32:
            return  # whoever picks such a type wants it to wrap
        elif isinstance(node, Var) and node not in self.data:
            index = node.index
        elif isinstance(node, IntConst) and abs(node.value) <= INDEX_LIMIT:
            index = index_constant(node.value)
        elif isinstance(node, Apply):
            index = self._widen(node, exact)
        if index is not None:
            self.indices[id(node)] = index
            if exact:
                self.exact.add(id(node))

    def _widen(self, node: Apply, exact: bool) -> Expr | None:
        operator, operands = node.operator, node.operands
        if operator == "cast":
            source = operands[0].dtype
            keeps_value = source is INDEX or (source.is_integer and source.bits < node.dtype.bits)
            return self.index(operands[0]) if keeps_value and (exact or source.bits < 32) else None
        if operator in _CHOICES:
            return apply(operator, self.values[id(operands[0])], *map(self.index, operands[1:]))
        if operator in ("min", "max"):
            return apply(operator, *map(self.index, operands))
        if node.dtype.bits == 64 and not exact:
            return None  # 64-bit data can overflow, so it wraps as a value does
        if operator in _ARITHMETIC:
            return apply(operator, *map(self.index, operands))
        if operator in _BIT_OPERATORS and isinstance(operands[1], IntConst):
            count = operands[1].value
            if operator == "and":
                count = count.bit_length() if count >= 0 and not count & (count + 1) else -1
            if 0 <= count < 32:
                power = index_constant(1 << count)
                return apply(_BIT_OPERATORS[operator], self.index(operands[0]), power)
        return None


def _expand_let(node: Expr) -> Expr:
    if isinstance(node, Let):
        return substitute(node.operands[1], {node.var: node.operands[0]})
    return node


def _plain(node: Expr) -> Expr:
    return node.formula if isinstance(node, Stated) else _expand_let(node)


def normalize(
    exprs: Sequence[Expr],
    axes: Collection[Var],
    data: Collection[Var] = (),
    keeps_slopes: bool = False,
) -> list[Expr]:
    """Front-end values with their index arithmetic in `index`, and without Let.

    Each of `axes` is replaced by its `index` twin. Other variables are used through whichever
    twin fits, except those in `data`, which hold arbitrary values as tensor elements do.
    Stated derivatives are dropped, unless it `keeps_slopes`.
    """
    normalizer = _Normalizer(axes, data, keeps_slopes)
    return [normalizer.values[id(root)] for root in normalizer.visit(exprs)]


def to_index(expr: Expr, axes: Collection[Var] = (), data: Collection[Var] = ()) -> Expr:
    """A front-end integer, such as an extent, as an `index`."""
    if isinstance(expr, IntConst) and abs(expr.value) <= INDEX_LIMIT:
        return index_constant(int(expr.value))
    if type(expr) is Var and expr.dtype is INT32 and expr not in data:
        return expr.index
    normalizer = _Normalizer(axes, data)
    return normalizer.index(normalizer.visit([expr])[0])


def normalize_statement(root: Statement) -> Statement:
    """Loop IR for statements that were written with the front end's dtypes."""
    statements = list(walk(root))
    normalizer = _Normalizer(
        axes=[each.var for each in statements if isinstance(each, For)],
        data=[each.var for each in statements if isinstance(each, Bind)],
    )

    def visit(statement: Statement) -> Statement:
        exprs = normalizer.visit(statement.expressions())
        indices = len(statement.indices) if isinstance(statement, Store | Prefetch) else 0
        if isinstance(statement, For):
            statement, indices = replace(statement, var=statement.var.index), 2
        converted = [normalizer.index(expr) for expr in exprs[:indices]]
        converted += [normalizer.values[id(expr)] for expr in exprs[indices:]]
        children = [visit(child) for child in statement.children()]
        if isinstance(statement, Block):
            return Block(tuple(children), statement.buffers)
        return statement.rebuilt(converted, children)

    return visit(root)
