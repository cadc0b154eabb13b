"""Normalisation. A variance is taken around the mean, so it is accurate when that is large."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ... import te
from ...ir.expr import Expr, Var
from ...ir.operators import as_expr, cast
from ...ir.tensor import Tensor
from .. import tag
from ..dimensions import replaced
from ..operands import Operands
from ..roles import roles
from ..stages import accumulator, narrowed, stage, widened
from ..summation import count_of, reduce_over
from .pad import pad

Element = Callable[[list[Any]], Expr]


class _Rows(NamedTuple):
    """The sets of elements that are normalised together: those that differ only along `axes`."""

    name: str
    shape: Sequence[Any]
    axes: Sequence[int]

    def of(self, indices: list[Any]) -> list[Any]:
        return [index for axis, index in enumerate(indices) if axis not in self.axes]

    def total(self, element: Element, role: str) -> Tensor:
        result: Tensor = reduce_over(
            f"T_{self.name}_{role}", self.shape, self.axes, lambda i, k: te.sum(element(i), k)
        )
        return result

    def average(self, total: Tensor, row: list[Any]) -> Expr:
        return total(row) / cast(count_of([self.shape[axis] for axis in self.axes]), total.dtype)

    def each(self, like: Tensor, role: str, value: Element) -> Tensor:
        """A value for each row."""
        return stage(like.shape, value, f"T_{self.name}_{role}", tag.ELEMWISE)

    def scale(self, like: Tensor, variance: Element, epsilon: float) -> Tensor:
        least = cast(epsilon, like.dtype)
        return self.each(like, "scale", lambda row: te.rsqrt(variance(row) + least))

    def squares(self, element: Element) -> Tensor:
        return self.total(lambda i: element(i) * element(i), "squares")

    def standardised(self, element: Element, epsilon: float) -> tuple[Element, Tensor, Tensor]:
        """(element - mean) / sqrt(variance + epsilon), the means and the variances.

        The sum is of the distances from a row's first element, since one of large values would
        lose the digits in which they differ. What rounding takes from the mean is kept too.
        """

        def first(row: list[Any]) -> Expr:
            kept = iter(row)
            return element([0 if n in self.axes else next(kept) for n in range(len(self.shape))])

        def pivot(row: list[Any]) -> Expr:
            is_filled = te.all(*(as_expr(self.shape[axis]) > 0 for axis in self.axes), True)
            return te.if_then_else(is_filled, first(row), cast(0, total.dtype))

        # The element is always what is subtracted, which x86 can do straight from memory.
        total = self.total(lambda i: first(self.of(i)) - element(i), "sum")
        offset = self.each(total, "offset", lambda row: self.average(total, row))
        mean = self.each(total, "mean", lambda row: pivot(row) - offset(row))
        lost = self.each(total, "lost", lambda row: pivot(row) - mean(row) - offset(row))
        squares = self.squares(lambda i: mean(self.of(i)) - element(i))
        square = self.each(total, "mean_square", lambda row: self.average(squares, row))
        # No element is nearer to the true mean than the rounded one is, so this does not cancel.
        variance = self.each(total, "variance", lambda row: square(row) - lost(row) * lost(row))
        scale = self.scale(total, variance, epsilon)

        def value(indices: list[Any]) -> Expr:
            row = self.of(indices)
            return te.fma(mean(row) - element(indices), -scale(row), (0 - lost(row)) * scale(row))

        return value, mean, variance


def _affine(
    operands: Operands, value: Element, axes: Sequence[int], gamma: Any, beta: Any = None
) -> Tensor:
    """value * gamma + beta in the dtype of the data, for parameters that run along `axes`."""
    data = operands.tensors["data"]
    dtype = accumulator(data.dtype)

    def element(indices: list[Var]) -> Expr:
        result, within = value(indices), [indices[axis] for axis in axes]
        if gamma is not None and beta is not None:
            result = te.fma(result, gamma(within).astype(dtype), beta(within).astype(dtype))
        elif gamma is not None:
            result = result * gamma(within).astype(dtype)
        elif beta is not None:
            result = result + beta(within).astype(dtype)
        return result.astype(data.dtype)

    return stage(data.shape, element, f"T_{operands.name}")


def _read_rows(operands: Operands, axis: Any) -> tuple[_Rows, list[Any]]:
    """The rows along `axis`, and their extents."""
    shape = operands.floats("data")
    axes = sorted(operands.axes("axis", axis, len(shape)))
    return _Rows(operands.name, shape, axes), [shape[each] for each in axes]


@roles(attributes="axis")
def layer_norm(
    data: Tensor, gamma: Tensor | None, beta: Tensor | None, axis: Any, epsilon: float = 1e-5
) -> Tensor:
    """(data - mean) / sqrt(variance + epsilon) * gamma + beta, with moments taken over `axis`.

    `gamma` and `beta` have the extents of those axes, or are None.
    """
    operands = Operands("layer_norm", data=data, gamma=gamma, beta=beta)
    rows, extents = _read_rows(operands, axis)
    operands.optional(gamma=extents, beta=extents)
    value, _, _ = rows.standardised(lambda i: widened(data(i)), epsilon)
    return _affine(operands, value, rows.axes, gamma, beta)


@roles(attributes="axis")
def instance_norm(
    data: Tensor, gamma: Tensor | None, beta: Tensor | None, axis: Any, epsilon: float = 1e-5
) -> Tensor:
    """Each channel of each sample normalised over the spatial axes, `axis`.

    `gamma` and `beta` are None, or have the extents of those axes as in TVM. With several axes they
    may instead be vectors along the channels, the last of the other axes, as in PyTorch.
    """
    operands = Operands("instance_norm", data=data, gamma=gamma, beta=beta)
    rows, _ = _read_rows(operands, axis)
    along, others = rows.axes, rows.of(list(range(data.ndim)))
    ranks = [len(operands.shape(x)) for x in ("gamma", "beta") if operands.tensors[x] is not None]
    if len(along) > 1 and others and 1 in ranks:
        along = others[-1:]
    extents = [rows.shape[each] for each in along]
    operands.optional(gamma=extents, beta=extents)
    value, _, _ = rows.standardised(lambda i: widened(data(i)), epsilon)
    return _affine(operands, value, along, gamma, beta)


@roles(attributes="axis")
def rms_norm(data: Tensor, weight: Tensor | None, axis: Any, epsilon: float = 1e-5) -> Tensor:
    """data / sqrt(mean(data * data) + epsilon) * weight, with the mean taken over `axis`.

    `weight` has the extents of those axes, or is None.
    """
    operands = Operands("rms_norm", data=data, weight=weight)
    rows, extents = _read_rows(operands, axis)
    operands.optional(weight=extents)
    squares = rows.squares(lambda i: widened(data(i)))
    scale = rows.scale(squares, lambda row: rows.average(squares, row), epsilon)
    return _affine(operands, lambda i: widened(data(i)) * scale(rows.of(i)), rows.axes, weight)


@roles(attributes="axes")
def group_norm(
    data: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    num_groups: int,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
) -> Tensor:
    """Each of `num_groups` groups of channels normalised over its channels and over `axes`.

    `gamma` and `beta` have an element for each channel, or are None.
    """
    operands = Operands("group_norm", data=data, gamma=gamma, beta=beta)
    shape = operands.floats("data")
    at = operands.axis("channel_axis", channel_axis, len(shape))
    others = sorted(operands.axes("axes", axes, len(shape)))
    if at in others:
        raise operands.refuse(f"axes, {axes}, must not include channel_axis, {channel_axis}")
    groups = operands.count("num_groups", num_groups)
    size = operands.quotient("the channels", shape[at], "num_groups", groups)
    operands.optional(gamma=[shape[at]], beta=[shape[at]])
    grouped = [*shape[:at], groups, size, *shape[at + 1 :]]
    rows = _Rows(operands.name, grouped, [at + 1, *(each + (each > at) for each in others)])

    def member(i: list[Any]) -> Expr:
        return widened(data(*i[:at], i[at] * size + i[at + 1], *i[at + 2 :]))

    standard, _, _ = rows.standardised(member, epsilon)

    def value(i: list[Any]) -> Expr:
        return standard([*i[:at], i[at] // size, i[at] % size, *i[at + 1 :]])

    return _affine(operands, value, [at], gamma, beta)


@roles(attributes="axis")
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int | None = None,
    epsilon: float | None = None,
    center: bool | None = None,
    scale: bool | None = None,
    training: bool | None = None,
    momentum: float | None = None,
) -> list[Tensor]:
    """[(data - mean) / sqrt(variance + epsilon) * gamma + beta, moving mean, moving variance].

    The moments are the moving ones. With `training` they are those of each channel of `data`, and
    the moving ones go toward them by `momentum`; the variance is the biased one. `scale=False`
    leaves out `gamma`, and `center=False` leaves out `beta`. None stands for `axis=1`,
    `epsilon=1e-5` and `momentum=0.1`.
    """
    factor, shift = (x if y is None or y else None for x, y in ((gamma, scale), (beta, center)))
    moving = {"moving_mean": moving_mean, "moving_var": moving_var}
    operands = Operands("batch_norm", data=data, gamma=factor, beta=shift, **moving)
    shape = operands.floats("data")
    at = operands.axis("axis", 1 if axis is None else axis, len(shape))
    operands.optional(gamma=[shape[at]], beta=[shape[at]])
    for argument in moving:
        operands.expect(argument, [shape[at]])
    epsilon, rate = 1e-5 if epsilon is None else epsilon, 0.1 if momentum is None else momentum
    dtype = accumulator(data.dtype)
    if not training:

        def gain(channel: list[Var]) -> Expr:
            value = te.rsqrt(moving_var(channel).astype(dtype) + cast(epsilon, dtype))
            return value if factor is None else value * factor(channel).astype(dtype)

        def centred(i: list[Any]) -> Expr:
            return widened(data(i)) - moving_mean(i[at]).astype(dtype)

        gains = stage([shape[at]], gain, "T_batch_norm_scale", tag.ELEMWISE)
        copies = [stage(x.shape, x, f"T_{name}", tag.ELEMWISE) for name, x in moving.items()]
        return [_affine(operands, centred, [at], gains, shift), *copies]
    if not 0 <= rate <= 1:
        raise operands.refuse(f"momentum must lie between 0 and 1, not {rate}")
    rows = _Rows(operands.name, shape, [each for each in range(len(shape)) if each != at])
    value, mean, variance = rows.standardised(lambda i: widened(data(i)), epsilon)

    def moved(name: str, target: Element) -> Tensor:
        old = moving[name]

        def element(i: list[Var]) -> Expr:
            kept = old(i).astype(dtype) * cast(1 - rate, dtype)
            return (kept + target(i) * cast(rate, dtype)).astype(old.dtype)

        return stage(old.shape, element, f"T_{name}", tag.ELEMWISE)

    moments = map(moved, moving, (mean, variance))
    return [_affine(operands, value, [at], factor, shift), *moments]


def batch_norm_grad(
    grads: Tensor,
    data: Tensor,
    gamma: Tensor,
    mean: Tensor,
    variance: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    training: bool = True,
) -> list[Tensor]:
    """The gradients of `batch_norm` for [data, gamma, beta], from the moments that it used.

    With `training` those are taken to be the moments of `data`, and so to depend on it.
    """
    vectors = {"gamma": gamma, "mean": mean, "variance": variance}
    operands = Operands("batch_norm_grad", grads=grads, data=data, **vectors)
    shape, dtype = operands.expect("grads", operands.floats("data")), accumulator(data.dtype)
    at = operands.axis("axis", axis, len(shape))
    for argument in vectors:
        operands.expect(argument, [shape[at]])
    rows = _Rows(operands.name, shape, [each for each in range(len(shape)) if each != at])
    scale = stage(
        gamma.shape,
        lambda i: te.rsqrt(variance(i).astype(dtype) + cast(epsilon, dtype)),
        "T_batch_norm_scale",
    )

    def standard(i: list[Any]) -> Expr:
        return (widened(data(i)) - mean(i[at]).astype(dtype)) * scale(i[at])

    by_beta = rows.total(lambda i: grads(i).astype(dtype), "beta")
    by_gamma = rows.total(lambda i: grads(i).astype(dtype) * standard(i), "gamma")

    def by_data(i: list[Any]) -> Expr:
        value, row = grads(i).astype(dtype), [i[at]]
        if training:
            value = value - rows.average(by_beta, row) - standard(i) * rows.average(by_gamma, row)
        return value * scale(row)

    sums = [narrowed(each, gamma.dtype) for each in (by_gamma, by_beta)]
    return [_affine(operands, by_data, [at], gamma), *sums]


@roles(attributes="axis")
def lrn(
    data: Tensor,
    size: int,
    axis: int = 1,
    alpha: float = 0.0001,
    beta: float = 0.75,
    bias: float = 2,
) -> Tensor:
    """Local response normalisation: data / (bias + alpha / size * squares) ** beta.

    `squares` sums the squares of `size` neighbours along `axis`, from `size // 2` before.
    """
    operands = Operands("lrn", data=data)
    shape = operands.floats("data")
    at, size = operands.axis("axis", axis, len(shape)), operands.count("size", size)
    widths = [replaced([0] * len(shape), {at: each // 2}) for each in (size, size - 1)]
    source, k = pad(data, widths[0], widths[1], name="pad_data"), te.reduce_axis((0, size), "k")
    dtype = accumulator(data.dtype)

    def square(indices: list[Var]) -> Any:
        value = widened(source(replaced(indices, {at: indices[at] + k})))
        return te.sum(value * value, axis=k)

    squares = stage(shape, square, "T_lrn_squares", tag.COMM_REDUCE)

    def element(indices: list[Var]) -> Expr:
        base = cast(bias, dtype) + cast(alpha / size, dtype) * squares(indices)
        return (widened(data(indices)) / te.power(base, cast(beta, dtype))).astype(data.dtype)

    return stage(shape, element, "T_lrn")
