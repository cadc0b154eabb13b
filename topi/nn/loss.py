"""Losses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import te
from ...ir.expr import Expr, Var
from ...ir.operators import cast
from ...ir.tensor import Tensor
from ..operands import Operands
from ..roles import roles
from ..stages import accumulator, narrowed, stage
from ..summation import reduce_over
from .softmax import log_softmax


@roles()
def nll_loss(
    predictions: Tensor, targets: Tensor, weights: Tensor, reduction: str, ignore_index: int
) -> Tensor:
    """The negative log likelihood, -predictions[n, target, ...] * weights[target].

    `predictions` is (batch, classes, ...) or (classes,), and `targets` has its shape without the
    classes. A target equal to `ignore_index` counts for nothing; any other outside the classes
    raises BoundsError. `reduction` is "none", "sum" or "mean", which divides by the weights' sum.
    """
    operands = Operands("nll_loss", predictions=predictions, targets=targets, weights=weights)
    operands.choice("reduction", reduction, ("none", "sum", "mean"))
    given = operands.floats("predictions")
    if not given:
        raise operands.refuse("predictions must have a dimension for the classes")
    at, dtype = min(len(given) - 1, 1), accumulator(predictions.dtype)
    operands.integers("targets")
    shape = operands.expect("targets", [*given[:at], *given[at + 1 :]])
    operands.expect("weights", [given[at]])

    def counted(indices: list[Any], value: Any) -> Expr:
        target = targets(indices)
        weighted = value * weights(target).astype(dtype)
        return te.if_then_else(target.astype("int64").equal(ignore_index), cast(0, dtype), weighted)

    def loss(i: list[Any]) -> Expr:
        return counted(i, -predictions(*i[:at], targets(i), *i[at:]).astype(dtype))

    def total(element: Callable[[list[Any]], Expr], name: str) -> Tensor:
        result: Tensor = reduce_over(
            name, shape, range(len(shape)), lambda i, k: te.sum(element(i), k)
        )
        return result

    if reduction == "none":
        return stage(shape, lambda i: loss(i).astype(predictions.dtype), "nll_loss")
    losses = total(loss, "nll_loss_sum")
    if reduction == "sum":
        return narrowed(losses, predictions.dtype)
    weight = total(lambda i: counted(i, cast(1, dtype)), "nll_loss_weight")
    return stage([], lambda _: (losses() / weight()).astype(predictions.dtype), "nll_loss")


@roles()
def softmax_cross_entropy(logits: Tensor, labels: Tensor) -> list[Tensor]:
    """[the cross entropy of each row's softmax and its labels, softmax(logits) - labels].

    `labels` are floats of the shape of `logits`, (..., classes), or an integer class for each row;
    one outside the classes raises BoundsError. If a row's labels sum to 1, the second result is
    the gradient of the first.
    """
    operands = Operands("softmax_cross_entropy", logits=logits, labels=labels)
    shape, dtype = operands.floats("logits"), accumulator(logits.dtype)
    if not shape:
        raise operands.refuse("logits must have a dimension for the classes")
    operands.shape("labels")
    is_sparse = labels.dtype.is_integer
    operands.expect("labels", shape[:-1] if is_sparse else shape)
    logarithms = log_softmax(narrowed(logits, dtype))

    def share(i: list[Any]) -> Expr:
        return cast(labels(i[:-1]).equal(i[-1]) if is_sparse else labels(i), dtype)

    def slope(indices: list[Var]) -> Expr:
        return cast(te.exp(logarithms(indices)) - share(indices), logits.dtype)

    if is_sparse:
        loss = stage(shape[:-1], lambda i: -logarithms(*i, labels(i)), "cross_entropy")
    else:
        last = [len(shape) - 1]
        loss = reduce_over(
            "cross_entropy", shape, last, lambda i, k: te.sum(-logarithms(i) * share(i), k)
        )
    return [narrowed(loss, logits.dtype), stage(shape, slope, "cross_entropy_grad")]
