"""Symbolic extents against fixed ones, on arrays that are an element too long or too short."""

import numpy as np

import tilewright as tw
from tilewright import te


def _results(define, shapes, arrays):
    """None if the arrays are refused."""
    inputs = [te.placeholder(shape, x.dtype.name) for shape, x in zip(shapes, arrays, strict=True)]
    try:
        outputs = define(*inputs)
        outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        with np.errstate(all="ignore"):
            return tw.evaluate(inputs, outputs)(*arrays)
    except (tw.ExpressionError, tw.ArgumentError, tw.BoundsError):
        return None


def _agree(first, second):
    return all(
        x.shape == y.shape
        and np.allclose(x.astype(complex), y.astype(complex), 1e-3, 1e-3, equal_nan=True)
        for x, y in zip(first, second, strict=True)
    )


def disagreements(define, arrays):
    """The shapes on which one symbolic extent gives a result that fixed extents do not give."""
    found = []
    for place, array in enumerate(arrays):
        for axis, extent in enumerate(array.shape if array.size else ()):
            for length in sorted({extent - 1, extent + 1, 1}):
                changed = list(arrays)
                changed[place] = np.take(array, range(length), axis, mode="wrap")
                shapes = [list(each.shape) for each in changed]
                fixed = _results(define, shapes, changed)
                shapes[place][axis] = te.var("n")
                symbolic = _results(define, shapes, changed)
                if symbolic is not None and (fixed is None or not _agree(fixed, symbolic)):
                    found.append(f"{shapes} with n = {length}")
    return found
