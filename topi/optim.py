"""Optimizer steps. Each is one pass that gives the new weights, and then the new state.

Name the weights and the state in `out` to update them in place. A setting is a number or a tensor
of one element, and a new value needs no new kernel. 16-bit floats are updated in float32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import te
from ..ir.expr import Expr, Var, constant
from ..ir.operators import select
from ..ir.tensor import Tensor
from .math import sign
from .operands import Operands
from .roles import roles
from .stages import accumulator, widened
from .tag import ELEMWISE

__all__ = [
    "adadelta",
    "adagrad",
    "adagrad_dual_averaging",
    "adam",
    "adamax",
    "add_sign",
    "centered_rmsprop",
    "ftrl",
    "momentum",
    "power_sign",
    "proximal_adagrad",
    "proximal_sgd",
    "rmsprop",
    "sgd",
]


def _step(name: str, rule: Callable[..., Any], tensors: dict[str, Tensor], **settings: Any) -> Any:
    """The stage whose elements are `rule(*elements of the tensors, **settings)`."""
    operands, dtype = Operands(name, **tensors, **settings), None
    shape = operands.floats("weight")
    for role, tensor in tensors.items():
        operands.expect(role, shape)
        if tensor.dtype != (dtype := dtype or tensor.dtype):
            raise operands.refuse(f"{role} is {tensor.dtype}, but weight is {dtype}")
    numbers = {role: operands.scalar(role, accumulator(dtype)) for role in settings}

    def element(*indices: Var) -> Any:
        new = rule(*(widened(each(*indices)) for each in tensors.values()), **numbers)
        return [each.astype(dtype) for each in new] if isinstance(new, tuple) else new.astype(dtype)

    names = [f"ax{n}" for n in range(len(shape))]
    results = te.compute(shape, element, f"T_{name}", ELEMWISE, None, names)
    return results if isinstance(results, Tensor) else list(results)


def _averaged(old: Expr, new: Expr, decay: Expr) -> Expr:
    result: Expr = te.fma(new - old, 1 - decay, old)
    return result


def _shrunk(value: Expr, amount: Expr) -> Expr:
    """`value` moved toward zero by `amount`, but not past it."""
    within: Expr = te.min(te.max(value, -amount), amount)
    return value - within


def _proximal(weight: Expr, gradient: Expr, rate: Expr, l1: Expr, l2: Expr) -> Expr:
    return _shrunk(weight - rate * gradient, rate * te.max(l1, 0)) / (1 + l2 * rate)


@roles(scalars="rate")
def sgd(weight: Tensor, gradient: Tensor, rate: Any) -> Tensor:
    """weight - rate * gradient."""
    tensors = {"weight": weight, "gradient": gradient}
    result: Tensor = _step("sgd", lambda w, g, rate: w - rate * g, tensors, rate=rate)
    return result


@roles(scalars="rate l1 l2")
def proximal_sgd(weight: Tensor, gradient: Tensor, rate: Any, l1: Any = 0, l2: Any = 0) -> Tensor:
    """`sgd`, then shrunk toward zero by rate * l1 and divided by 1 + rate * l2."""
    tensors = {"weight": weight, "gradient": gradient}
    result: Tensor = _step("proximal_sgd", _proximal, tensors, rate=rate, l1=l1, l2=l2)
    return result


@roles(scalars="rate decay")
def momentum(
    weight: Tensor,
    velocity: Tensor,
    gradient: Tensor,
    rate: Any,
    decay: Any,
    nesterov: bool = False,
) -> Any:
    """`sgd` along velocity * decay + gradient, which is the new velocity."""

    def rule(w: Expr, v: Expr, g: Expr, rate: Expr, decay: Expr) -> Any:
        v = v * decay + g
        return w - rate * (v * decay + g if nesterov else v), v

    tensors = {"weight": weight, "velocity": velocity, "gradient": gradient}
    return _step("momentum", rule, tensors, rate=rate, decay=decay)


@roles(scalars="rate epsilon")
def adagrad(
    weight: Tensor,
    squares: Tensor,
    gradient: Tensor,
    rate: Any,
    epsilon: Any = 0,
    accumulate: bool = True,
) -> Any:
    """`sgd` at rate / (sqrt(squares) + epsilon), where `squares` sums the squared gradients."""

    def rule(w: Expr, s: Expr, g: Expr, rate: Expr, epsilon: Expr) -> Any:
        s = s + g * g if accumulate else s
        return w - rate * g / (te.sqrt(s) + epsilon), s

    tensors = {"weight": weight, "squares": squares, "gradient": gradient}
    return _step("adagrad", rule, tensors, rate=rate, epsilon=epsilon)


@roles(scalars="rate l1 l2")
def proximal_adagrad(
    weight: Tensor, squares: Tensor, gradient: Tensor, rate: Any, l1: Any = 0, l2: Any = 0
) -> Any:
    """`proximal_sgd` at the rate of `adagrad`."""

    def rule(w: Expr, s: Expr, g: Expr, rate: Expr, l1: Expr, l2: Expr) -> Any:
        s = s + g * g
        return _proximal(w, g, rate / te.sqrt(s), l1, l2), s

    tensors = {"weight": weight, "squares": squares, "gradient": gradient}
    return _step("proximal_adagrad", rule, tensors, rate=rate, l1=l1, l2=l2)


@roles(scalars="rate step l1 l2")
def adagrad_dual_averaging(
    weight: Tensor,
    total: Tensor,
    squares: Tensor,
    gradient: Tensor,
    rate: Any,
    step: Any,
    l1: Any = 0,
    l2: Any = 0,
) -> Any:
    """Weights made anew from the `total` of the gradients and of their `squares`, after `step`s."""

    def rule(_: Expr, t: Expr, s: Expr, g: Expr, rate: Expr, step: Expr, l1: Expr, l2: Expr) -> Any:
        t, s = t + g, s + g * g
        return -rate * _shrunk(t, step * te.max(l1, 0)) / (l2 * step * rate + te.sqrt(s)), t, s

    tensors = {"weight": weight, "total": total, "squares": squares, "gradient": gradient}
    return _step("adagrad_dual_averaging", rule, tensors, rate=rate, step=step, l1=l1, l2=l2)


@roles(scalars="rate decay epsilon")
def adadelta(
    weight: Tensor,
    square: Tensor,
    square_step: Tensor,
    gradient: Tensor,
    rate: Any,
    decay: Any,
    epsilon: Any,
) -> Any:
    """Adadelta. `square` and `square_step` are running means of squared gradients and steps."""

    def rule(w: Expr, s: Expr, d: Expr, g: Expr, rate: Expr, decay: Expr, epsilon: Expr) -> Any:
        s = _averaged(s, g * g, decay)
        step = te.sqrt((d + epsilon) / (s + epsilon)) * g
        return w - rate * step, s, _averaged(d, step * step, decay)

    tensors = {"weight": weight, "square": square, "square_step": square_step, "gradient": gradient}
    return _step("adadelta", rule, tensors, rate=rate, decay=decay, epsilon=epsilon)


@roles(scalars="rate beta1_power beta2_power beta1 beta2 epsilon")
def adam(
    weight: Tensor,
    mean: Tensor,
    square: Tensor,
    gradient: Tensor,
    rate: Any,
    beta1_power: Any,
    beta2_power: Any,
    beta1: Any = 0.9,
    beta2: Any = 0.999,
    epsilon: Any = 1e-8,
    nesterov: bool = False,
) -> Any:
    """Adam. At step t, which counts from 1, the powers are beta1 ** t and beta2 ** t.

    `epsilon` is added to the root of `square` before that is corrected for its bias, as in
    TensorFlow. For PyTorch's step, multiply it by sqrt(1 - beta2_power).
    """

    def rule(w: Expr, m: Expr, v: Expr, g: Expr, **given: Expr) -> Any:
        size = given["rate"] * te.sqrt(1 - given["beta2_power"]) / (1 - given["beta1_power"])
        m, v = _averaged(m, g, given["beta1"]), _averaged(v, g * g, given["beta2"])
        direction = _averaged(m, g, given["beta1"]) if nesterov else m
        return w - direction * size / (te.sqrt(v) + given["epsilon"]), m, v

    tensors = {"weight": weight, "mean": mean, "square": square, "gradient": gradient}
    betas = {"beta1": beta1, "beta2": beta2, "beta1_power": beta1_power, "beta2_power": beta2_power}
    return _step("adam", rule, tensors, rate=rate, epsilon=epsilon, **betas)


@roles(scalars="rate beta1_power beta1 beta2 epsilon")
def adamax(
    weight: Tensor,
    mean: Tensor,
    peak: Tensor,
    gradient: Tensor,
    rate: Any,
    beta1_power: Any,
    beta1: Any = 0.9,
    beta2: Any = 0.999,
    epsilon: Any = 1e-8,
) -> Any:
    """`adam` with the decaying `peak` of the gradient's magnitude in place of its mean square."""

    def rule(w: Expr, m: Expr, p: Expr, g: Expr, **given: Expr) -> Any:
        m, p = _averaged(m, g, given["beta1"]), te.max(given["beta2"] * p, te.abs(g))
        return w - given["rate"] / (1 - given["beta1_power"]) * m / (p + given["epsilon"]), m, p

    tensors = {"weight": weight, "mean": mean, "peak": peak, "gradient": gradient}
    betas = {"beta1": beta1, "beta2": beta2, "beta1_power": beta1_power}
    return _step("adamax", rule, tensors, rate=rate, epsilon=epsilon, **betas)


def _normalised_velocity(v: Expr, g: Expr, variance: Expr, given: dict[str, Expr]) -> Expr:
    return v * given["inertia"] + given["rate"] * g / te.sqrt(variance + given["epsilon"])


@roles(scalars="rate decay inertia epsilon")
def rmsprop(
    weight: Tensor,
    square: Tensor,
    velocity: Tensor,
    gradient: Tensor,
    rate: Any,
    decay: Any,
    inertia: Any,
    epsilon: Any,
) -> Any:
    """RMSProp: the step is velocity * inertia + rate * gradient / sqrt(square + epsilon)."""

    def rule(w: Expr, s: Expr, v: Expr, g: Expr, **given: Expr) -> Any:
        s = _averaged(s, g * g, given["decay"])
        v = _normalised_velocity(v, g, s, given)
        return w - v, s, v

    tensors = {"weight": weight, "square": square, "velocity": velocity, "gradient": gradient}
    return _step("rmsprop", rule, tensors, rate=rate, decay=decay, inertia=inertia, epsilon=epsilon)


@roles(scalars="rate decay inertia epsilon")
def centered_rmsprop(
    weight: Tensor,
    mean: Tensor,
    square: Tensor,
    velocity: Tensor,
    gradient: Tensor,
    rate: Any,
    decay: Any,
    inertia: Any,
    epsilon: Any,
) -> Any:
    """`rmsprop` with the gradient's variance, square - mean * mean, in place of `square`."""

    def rule(w: Expr, m: Expr, s: Expr, v: Expr, g: Expr, **given: Expr) -> Any:
        m, s = _averaged(m, g, given["decay"]), _averaged(s, g * g, given["decay"])
        v = _normalised_velocity(v, g, s - m * m, given)
        return w - v, m, s, v

    state = {"mean": mean, "square": square, "velocity": velocity}
    settings = {"rate": rate, "decay": decay, "inertia": inertia, "epsilon": epsilon}
    tensors = {"weight": weight, **state, "gradient": gradient}
    return _step("centered_rmsprop", rule, tensors, **settings)


@roles(scalars="rate l1 l2 rate_power shrinkage")
def ftrl(
    weight: Tensor,
    squares: Tensor,
    linear: Tensor,
    gradient: Tensor,
    rate: Any,
    l1: Any = 0,
    l2: Any = 0,
    rate_power: Any = -0.5,
    shrinkage: Any = 0,
    scaled: bool = False,
) -> Any:
    """Follow the regularised leader (FTRL-Proximal). If `scaled`, `linear` is kept times `rate`.

    `shrinkage` is an L2 penalty that reaches `linear` but not `squares`.
    """

    def rule(w: Expr, old: Expr, z: Expr, g: Expr, rate: Expr, **given: Expr) -> Any:
        power, new = -given["rate_power"], old + g * g
        before, after = (
            te.if_then_else(power.equal(constant(w.dtype, 0.5)), te.sqrt(x), te.power(x, power))
            for x in (old, new)
        )
        scale, inverse = (rate, 1) if scaled else (1, 1 / rate)
        z = z + (g + 2 * given["shrinkage"] * w) * scale - (after - before) * inverse * w
        limit = given["l1"] * scale
        moved = -_shrunk(z, limit) / (after * inverse + 2 * given["l2"] * scale)
        return select(te.abs(z) > limit, moved, constant(w.dtype, 0)), new, z

    tensors = {"weight": weight, "squares": squares, "linear": linear, "gradient": gradient}
    penalties = {"l1": l1, "l2": l2, "shrinkage": shrinkage}
    return _step("ftrl", rule, tensors, rate=rate, rate_power=rate_power, **penalties)


def _by_agreement(
    name: str, gain: Callable[[Expr, Expr], Expr], tensors: dict[str, Tensor], **settings: Any
) -> Any:
    def rule(w: Expr, m: Expr, g: Expr, rate: Expr, base: Expr, strength: Expr, decay: Expr) -> Any:
        m = m * decay + g * (1 - decay)
        return w - rate * gain(base, strength * sign(g) * sign(m)) * g, m

    return _step(name, rule, tensors, **settings)


@roles(scalars="rate base strength decay")
def add_sign(
    weight: Tensor, mean: Tensor, gradient: Tensor, rate: Any, base: Any, strength: Any, decay: Any
) -> Any:
    """`sgd` at rate * (base + strength * sign(gradient) * sign(mean))."""
    tensors = {"weight": weight, "mean": mean, "gradient": gradient}
    settings = {"rate": rate, "base": base, "strength": strength, "decay": decay}
    return _by_agreement("add_sign", te.add, tensors, **settings)


@roles(scalars="rate log_base strength decay")
def power_sign(
    weight: Tensor,
    mean: Tensor,
    gradient: Tensor,
    rate: Any,
    log_base: Any,
    strength: Any,
    decay: Any,
) -> Any:
    """`sgd` at rate * exp(log_base * strength * sign(gradient) * sign(mean))."""
    tensors = {"weight": weight, "mean": mean, "gradient": gradient}
    settings = {"rate": rate, "base": log_base, "strength": strength, "decay": decay}
    return _by_agreement("power_sign", lambda base, x: te.exp(base * x), tensors, **settings)
