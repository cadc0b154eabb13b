"""How long statements may run, which decides where a kernel lets itself be interrupted.

Work is counted in steps, one for each node of an expression. A function keeps a count of the steps
that it has taken, and asks the runtime whether to stop each time it reaches `PERIOD`. Only loops
that may take longer than that do any counting, and never in each iteration of a short body.
"""

from __future__ import annotations

from math import inf

from ...ir.arith.affine import affine
from ...ir.arith.analyzer import Analyzer
from ...ir.dtype import INDEX
from ...ir.expr import TRUE, Call, Const, Expr, Load, operator_of
from ...ir.statement import (
    Bind,
    Block,
    For,
    Invoke,
    Prefetch,
    Statement,
    Store,
    While,
    all_expressions,
    walk,
)
from ...ir.traverse import memory_nodes, post_order

# From about 100 microseconds of vector arithmetic to 0.2 s of reads that all miss the cache.
PERIOD = 1 << 23
# A loop of fewer steps is counted by the loop around it.
SMALL = PERIOD >> 6
# What an external function or a parallel loop is taken to cost, when nothing says.
_CALL = 1 << 12
_LAUNCH = PERIOD >> 3
_GATHERED_LANE = 4
_LIGHT_BODY = 128
_STREAMING_BODY = 16
_CHOICES = frozenset(("if_then_else", "select"))
_LINEAR = frozenset(("add", "sub", "neg", "mul", "ramp", "broadcast"))


def trip_count(loop: For) -> int | None:
    if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
        return int(loop.stop.value - loop.start.value)
    return None


class Work:
    """Upper bounds on the steps that each statement of a kernel takes."""

    def __init__(self, body: Statement):
        self._own: dict[Statement, int] = {}
        self._total: dict[Statement, float] = {}
        self._measure(body, ())

    def __getitem__(self, statement: Statement) -> float:
        """Infinite if no bound is known."""
        return self._total[statement]

    def _measure(self, statement: Statement, around: tuple[For | Bind, ...]) -> float:
        nodes = post_order(statement.expressions())
        total: float = 1 + len(nodes) + _CALL * list(map(type, nodes)).count(Call)
        total += _GATHERED_LANE * sum(node.dtype.lanes for node in nodes if _is_gather(node))
        self._own[statement] = int(total)
        if isinstance(statement, For):
            body = self._measure(statement.body, (*around, statement))
            trips = _most_trips(statement, around)
            total += trips * body if trips > 0 else 0
        elif isinstance(statement, Invoke):
            called = statement.function.body
            total += self._total.get(called) or self._measure(called, ())
        else:
            for child in statement.children():
                total += self._measure(child, around)
                if isinstance(child, Bind) and child.var.dtype is INDEX:
                    around = (*around, child)
        if isinstance(statement, While):
            total = inf
        # One statement can stand in several places.
        self._total[statement] = max(total, self._total.get(statement, 0))
        return total

    def of_iteration(self, loop: For | While) -> int:
        """The steps of one iteration, without those of inner loops that count their own."""
        is_whole = isinstance(loop, For) and self[loop.body] <= PERIOD
        return self._own[loop] + (int(self[loop.body]) if is_whole else self._uncounted(loop.body))

    def _uncounted(self, statement: Statement) -> int:
        if self[statement] < SMALL:
            return int(self[statement])
        if isinstance(statement, For | While):
            return 0
        return self._own[statement] + sum(map(self._uncounted, statement.children()))

    def of_whole(self, loop: For | Invoke) -> int:
        """What to count for a loop that has run in another function, which has its own count."""
        return _LAUNCH if self[loop] == inf else int(min(self[loop], PERIOD))

    def is_row(self, loop: For) -> bool:
        """Whether a loop of unknown length does little but walk along an array.

        The array's size bounds its time, and most such loops are short, as a sparse matrix's rows.
        """
        if trip_count(loop) is not None or self[loop.body] > _LIGHT_BODY:
            return False
        indices = (index for access in _accesses(loop) for index in access.indices)
        terms = post_order(indices, lambda node: operator_of(node) in _LINEAR)
        return any(term is loop.var for term in terms)

    def is_stream(self, loop: For) -> bool:
        """Whether a row takes the time of one pass over its arrays: it has no gather, and no guard
        that would let it run past their ends."""
        body = loop.body
        if isinstance(body, Block) and all(type(x) is Prefetch for x in body.statements[:-1]):
            body = body.statements[-1] if body.statements else body
        if self[body] > _STREAMING_BODY or not isinstance(body, Store) or not self.is_row(loop):
            return False
        operators = map(operator_of, post_order(body.expressions()))
        return _CHOICES.isdisjoint(operators) and all(
            access.mask is TRUE and not any(index.reads_memory for index in access.indices)
            for access in _accesses(loop)
        )


def _is_gather(node: Expr) -> bool:
    """Whether data says where each lane is read, so that each may miss the cache."""
    return isinstance(node, Load) and any(x.dtype.lanes > 1 for x in memory_nodes(node.indices))


def _accesses(loop: For) -> list[Load | Store]:
    stores = [x for x in walk(loop.body) if isinstance(x, Store)]
    return [*stores, *(x for x in memory_nodes(all_expressions(loop.body)) if isinstance(x, Load))]


def _most_trips(loop: For, around: tuple[For | Bind, ...]) -> float:
    if (count := trip_count(loop)) is not None:
        return count
    analyzer, needed = Analyzer(), set(loop.start.variables | loop.stop.variables)
    facts: list[For | Bind] = []
    for each in reversed(around):
        if each.var in needed:
            facts.append(each)
            needed.update(*(expression.variables for expression in each.expressions()))
    for each in reversed(facts):
        if isinstance(each, For):
            analyzer = analyzer.with_range(each.var, each.start, each.stop)
        else:
            analyzer = analyzer.with_range(each.var, each.value, _successor(each.value))
    if operator_of(loop.start) == operator_of(loop.stop) == "floordiv":
        # The loop over a last, partial vector: `range(n // 8, (n + 7) // 8)`.
        (first, divisor), (last, other) = loop.start.operands, loop.stop.operands
        span = affine(last) - affine(first)
        if divisor is other and isinstance(divisor, Const) and divisor.value > 0:
            return analyzer.prover.bounds(span)[1] / int(divisor.value) + 1
    trips = affine(loop.stop) - affine(loop.start)
    # The start may cancel against one side, as in `range(8 * i, min(8 * i + 8, n))`.
    forms = [trips] + [
        trips.replacing(atom, affine(side))
        for atom, scale in trips.coefficients.items()
        if operator_of(atom) == ("min" if scale > 0 else "max")
        for side in atom.operands
    ]
    return min(analyzer.prover.bounds(form)[1] for form in forms)


def _successor(index: Expr) -> Expr:
    return (affine(index) + 1).to_expr()
