"""The gradient of a loop must be that of its unrolled steps, however little memory it has."""

from unittest import mock

import numpy as np

import tilewright as tw
from tilewright import te, topi
from tilewright.te.gradient import checkpoints

from ..checks import Expectation
from .checks import able_to_run, unrolled_values


def _gradients(values):
    """The arguments, and the gradients of a weighted sum of the float results."""
    arguments = [x for x in values["arguments"] if x in values["data"]]
    inputs = [x for x in arguments if isinstance(x, te.Tensor) and x.dtype.is_float]

    def weighted(x):
        return te.compute(x.shape, lambda *i: x(*i).astype("float64") * (sum(i, 1) % 3 + 1))

    terms = [topi.sum(weighted(x)) for x in values["outputs"] if x.dtype.is_float]
    return arguments, te.gradient(sum(terms[1:], terms[0]), inputs) if terms and inputs else []


def check_gradients(values, source, most, seed, target=None):
    """`source` is the text that made the `values`. With a `target` they are compiled too."""
    limits = {"BUDGET": 0, "FEWEST_ROWS": 2 + seed % 2, "USUAL_ROWS": 2}
    try:
        unrolled = _gradients(unrolled_values(source, most))
        with mock.patch.multiple(checkpoints, **limits if seed % 3 else {"BUDGET": 1 << 20}):
            arguments, results = _gradients(values)
    except tw.ExpressionError as error:
        if str(error).startswith("gradient:"):
            return  # it holds something that has no derivative
        raise
    if not results:
        return
    # Whole numbers would often tie, and a tie may go either way.
    given, random = Expectation(values["arguments"], values["data"], {}), np.random.default_rng(0)
    arrays = [
        np.array(x + random.random(x.shape) / 4, x.dtype) if x.dtype.kind == "f" else x
        for each in arguments
        for x in [np.asarray(given.values[each])]
    ]
    with np.errstate(all="ignore"):
        runs = [tw.evaluate(*unrolled)(*arrays), tw.evaluate(arguments, results)(*arrays)]
    if target:
        with able_to_run(target):
            runs.append(tw.compile(arguments, results, target=target)(*arrays))
    for wanted, *found in zip(*runs, strict=True):
        error = np.finfo(wanted.dtype).eps * 100 * (np.abs(wanted).max(initial=0) + 1)
        for each in found:
            np.testing.assert_allclose(each, wanted, 0, error, err_msg="a gradient differs")
