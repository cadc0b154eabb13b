"""Walking and rewriting expression graphs, without recursion and in time linear in the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import is_

from .expr import Expr, Var

Descend = Callable[[Expr], bool]


def post_order(roots: Iterable[Expr], descend: Descend | None = None) -> list[Expr]:
    """Each node once, operands first and left to right. `descend` may make a node a leaf."""
    order: list[Expr] = []
    seen: set[int] = set()
    stack: list[tuple[Expr, Iterator[Expr]]] = []
    waiting = iter(list(roots))  # `seen` holds ids, so the roots must stay alive
    while True:
        for node in waiting:
            if id(node) not in seen:
                seen.add(id(node))
                if node.operands and (descend is None or descend(node)):
                    stack.append((node, waiting))
                    waiting = iter(node.operands)
                    break
                order.append(node)
        else:
            if not stack:
                return order
            node, waiting = stack.pop()
            order.append(node)


def rebuild(node: Expr, operands: Sequence[Expr]) -> Expr:
    """`node` over new operands, or `node` itself if they are the old ones."""
    return node if all(map(is_, operands, node.operands)) else node.with_operands(operands)


def transform(
    roots: Sequence[Expr],
    visit: Callable[[Expr, Sequence[Expr]], Expr],
    descend: Descend | None = None,
) -> list[Expr]:
    """Replace each node, bottom up, by `visit(node, its replaced operands)`.

    Nodes that `descend` rejects are kept as they are.
    """
    done: dict[int, Expr] = {}
    for node in post_order(roots, descend):
        if descend is None or descend(node):
            done[id(node)] = visit(node, [done[id(operand)] for operand in node.operands])
        else:
            done[id(node)] = node
    return [done[id(root)] for root in roots]


def rewrite(root: Expr, rule: Callable[[Expr], Expr], descend: Descend | None = None) -> Expr:
    """Apply `rule` to each node, bottom up, after its operands have been rewritten."""
    return transform([root], lambda node, operands: rule(rebuild(node, operands)), descend)[0]


def substitute_all(roots: Sequence[Expr], values: Mapping[Var, Expr]) -> list[Expr]:
    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        return values[node] if type(node) is Var else rebuild(node, operands)

    names = values.keys()
    return transform(roots, visit, lambda node: not names.isdisjoint(node.variables))


def substitute(root: Expr, values: Mapping[Var, Expr]) -> Expr:
    """Replace variables, all at once, by expressions of the same dtypes."""
    if values.keys().isdisjoint(root.variables):
        return root
    return substitute_all([root], values)[0]


def memory_nodes(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes that read memory or call out, or that hold one that does, operands first."""
    nodes = post_order(roots, lambda node: node.reads_memory)
    return [node for node in nodes if node.reads_memory]
