"""The stages of drawn graphs that are written with `te.compute`."""

import functools
import operator

from tilewright import te

__all__ = ["formula", "recurrence", "semiring", "small", "stencil"]


def small(a):
    low, high = te.const(-3, a.dtype), te.const(3, a.dtype)
    return te.compute(a.shape, lambda *i: te.max(te.min(te.round(a(*i)), high), low), "small")


def formula(function, a, *others):
    """`function` of each element of `a`, of the others as they broadcast, and of `c`, which makes
    a constant of their dtype."""

    def element(*index):
        def read(tensor):
            own = zip(tensor.shape, index[len(index) - tensor.ndim :], strict=True)
            return tensor(*(0 if not n.variables and int(n) == 1 else i for n, i in own))

        return function(a(*index), *map(read, others), lambda value: te.const(value, a.dtype))

    return te.compute(a.shape, element, "formula")


def stencil(a, taps, weights, clamps):
    """A weighted sum of shifted reads. Past an edge it reads the edge itself, or else 0."""

    def term(index, tap, weight):
        places = [i + step for i, step in zip(index, tap, strict=True)]
        moved = [(i, n) for i, n, step in zip(places, a.shape, tap, strict=True) if step]
        if clamps:
            pairs = zip(places, a.shape, tap, strict=True)
            value = a(*(te.max(te.min(i, n - 1), 0) if step else i for i, n, step in pairs))
        elif moved:
            inside = te.all(*(test for i, n in moved for test in (i >= 0, i < n)))
            value = te.if_then_else(inside, a(*places), te.const(0, a.dtype))
        else:
            value = a(*places)
        return value if weight == 1 else value * te.const(weight, a.dtype)

    def element(*index):
        terms = (term(index, *each) for each in zip(taps, weights, strict=True))
        return functools.reduce(operator.add, terms)

    return te.compute(a.shape, element, "stencil")


def recurrence(a, weight):
    """Each row is the one before it times `weight`, plus its own row of `a`."""
    state, factor = te.placeholder(a.shape, a.dtype), te.const(weight, a.dtype)
    first = te.compute((1, *a.shape[1:]), lambda _, *i: a(0, *i), "first")
    step = te.compute(a.shape, lambda t, *i: state(t - 1, *i) * factor + a(t, *i), "step")
    return te.scan(first, step, state, [a])


def semiring(a, b, kind):
    """A matrix product with another reducer or term, a `where`, an `init` or a triangular bound."""

    def element(i, j):
        k = te.reduce_axis((0, te.min(i + 1, a.shape[1]) if kind == "triangle" else a.shape[1]))
        if kind == "min":
            return te.min(a[i, k] + b[k, j], axis=k)
        if kind == "max":
            return te.max(a[i, k] * b[k, j], axis=k)
        return te.sum(
            te.abs(a[i, k] - b[k, j]) if kind == "distance" else a[i, k] * b[k, j],
            axis=k,
            where=(k + j) % 3 > 0 if kind == "where" else None,
            init=te.const(2, a.dtype) if kind == "init" else None,
        )

    return te.compute((a.shape[0], b.shape[1]), element, kind)
