"""The stages of drawn graphs that are written with `te.compute`."""

import functools
import operator

from tilewright import te

__all__ = ["box", "formula", "lower_triangle", "recurrence", "semiring", "small", "stencil"]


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


def _bordered(a, places, moved, border):
    """The element of `a` at `places`, of which those that have `moved` may lie past an edge."""
    inside = [test for n in moved for test in (places[n] >= 0, places[n] < a.shape[n])]
    if border == "constant" and moved:
        return te.if_then_else(te.all(*inside), a(*places), te.const(0, a.dtype))
    forms = {
        "edge": lambda i, n: te.max(te.min(i, n - 1), 0),
        "reflect": lambda i, n: n - 1 - te.abs(n - 1 - te.abs(i)),
        "symmetric": lambda i, n: te.if_then_else(i < 0, -1 - i, te.min(i, 2 * n - 1 - i)),
        "wrap": lambda i, n: (i + n) % n,
    }
    return a(*(forms[border](i, a.shape[n]) if n in moved else i for n, i in enumerate(places)))


def stencil(a, taps, weights, border):
    """A weighted sum of shifted reads. `border` is the mode in which NumPy would pad `a`."""

    def term(index, tap, weight):
        places = [i + step for i, step in zip(index, tap, strict=True)]
        value = _bordered(a, places, [n for n, step in enumerate(tap) if step], border)
        return value if weight == 1 else value * te.const(weight, a.dtype)

    def element(*index):
        terms = (term(index, *each) for each in zip(taps, weights, strict=True))
        return functools.reduce(operator.add, terms)

    return te.compute(a.shape, element, "stencil")


def box(a, axis, reach, border, spelling):
    """The sum of the elements within `reach` along `axis`."""

    def element(*index):
        i, n = index[axis], a.shape[axis]
        ends = (te.max(i - reach, 0), te.min(i + reach + 1, n))
        r = te.reduce_axis({"range": ends, "where": (0, n)}.get(spelling, (-reach, reach + 1)))
        places = [*index[:axis], i + r if spelling == "window" else r, *index[axis + 1 :]]
        if spelling == "window":
            return te.sum(_bordered(a, places, [axis], border), axis=r)
        return te.sum(
            a(*places), axis=r, where=te.abs(r - i) <= reach if spelling == "where" else None
        )

    return te.compute(a.shape, element, "box")


def lower_triangle(a):
    return te.compute(a.shape, lambda i, j: te.if_then_else(j <= i, a[i, j], te.const(1, a.dtype)))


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
        if kind == "masked":
            return te.sum(te.if_then_else(k > j, a[i, k] * b[k, j], te.const(0, a.dtype)), axis=k)
        if kind == "band":
            return te.sum(a[i, k] * b[k, j], axis=k, where=te.abs(k - i) < 12)
        return te.sum(
            te.abs(a[i, k] - b[k, j]) if kind == "distance" else a[i, k] * b[k, j],
            axis=k,
            where=(k + j) % 3 > 0 if kind == "where" else None,
            init=te.const(2, a.dtype) if kind == "init" else None,
        )

    return te.compute((a.shape[0], b.shape[1]), element, kind)
