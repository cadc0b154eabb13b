"""Recurrent cells that also give their gates, and the gradients that start from those.

One matrix holds the weights for the input and, below them, those for the hidden state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ... import te
from ...ir.expr import Expr, Var
from ...ir.operators import cast, select
from ...ir.tensor import Tensor
from ..operands import Operands
from ..roles import roles
from ..stages import accumulator, narrowed, stage, sum_of_products, widened

_LSTM_VALUES = ("input_gate", "cell", "forget_gate", "output_gate", "fresh", "squashed", "hidden")


def _product(
    shape: Sequence[Any], source: Callable[..., Expr], weight: Tensor, rows: Any, name: str
) -> Tensor:
    """The product of `source` with the `rows`, (first, count), of `weight`."""
    k = te.reduce_axis((0, rows[1]), "k")

    def element(i: list[Var]) -> Any:
        return sum_of_products(source(*i[:-1], k), weight(rows[0] + k, i[-1]), k, weight.dtype)

    return stage([*shape, weight.shape[1]], element, name)


def _joined(parts: Sequence[Tensor], dtype: Any, name: str) -> Tensor:
    """Matrices of one shape, side by side."""
    rows, width = parts[0].shape

    def element(i: list[Var]) -> Expr:
        value = parts[-1](i[0], i[1] - (len(parts) - 1) * width)
        for n in reversed(range(len(parts) - 1)):
            value = te.if_then_else(i[1] < (n + 1) * width, parts[n](i[0], i[1] - n * width), value)
        return value.astype(dtype)

    return stage([rows, len(parts) * width], element, name)


def _peepholes(operands: Operands, peepholes: Any, hidden: Any) -> list[Tensor]:
    if peepholes is None:
        return []
    if not isinstance(peepholes, list | tuple) or len(peepholes) != 3:
        raise operands.refuse("peepholes must be None or a list of three vectors")
    for each in peepholes:
        Operands(operands.name, **operands.tensors, peephole=each).expect("peephole", [hidden])
    return list(peepholes)


def _check_order(operands: Operands, gate_order: Any) -> None:
    if not isinstance(gate_order, str) or sorted(gate_order) != sorted("IFGO"):
        raise operands.refuse(f"gate_order, {gate_order!r}, is not an order of IFGO")


class _Lstm:
    """The checked sizes and the arithmetic of one step."""

    def __init__(
        self, operands: Operands, rank: int, peepholes: Any, bias: float, clip: float, order: str
    ):
        *_, self.batch, self.inputs = operands.floats("x", rank)
        _, self.hidden = operands.expect("cell", [self.batch, None])
        operands.expect("hidden", [self.batch, self.hidden])
        operands.expect("weight", [self.inputs + self.hidden, 4 * self.hidden])
        operands.expect("bias", [4 * self.hidden])
        _check_order(operands, order)
        self.peepholes, self.order = _peepholes(operands, peepholes, self.hidden), order
        (self.forget_bias,) = operands.constants("forget_bias", bias, 1)
        (self.clip,) = operands.constants("cell_clip", clip, 1)

    def values(self, sums: Callable[[Any], Expr], old: Expr, j: Var) -> list[Expr]:
        """Those of `_LSTM_VALUES` for unit j, from the weighted sums and the old cell."""

        def gate(letter: str, cell: Expr) -> Expr:
            total = sums(self.order.index(letter) * self.hidden + j)
            if self.peepholes and letter != "G":
                return total + cell * widened(self.peepholes["IFO".index(letter)](j))
            return total

        admit, keep = te.sigmoid(gate("I", old)), te.sigmoid(gate("F", old) + self.forget_bias)
        fresh = te.tanh(gate("G", old))
        cell = admit * fresh + keep * old
        if self.clip > 0:
            cell = te.max(te.min(cell, self.clip), -self.clip)
        emit, squashed = te.sigmoid(gate("O", cell)), te.tanh(cell)
        return [admit, cell, keep, emit, fresh, squashed, emit * squashed]


def _results(shape: Sequence[Any], values: Callable[..., list[Expr]], dtype: Any) -> list[Tensor]:
    return [
        stage(shape, lambda i: values(*i)[n].astype(dtype), f"lstm_{name}")
        for n, name in enumerate(_LSTM_VALUES)
    ]


@roles(operands="x")
def lstm_cell(
    x: Tensor,
    cell: Tensor,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor,
    peepholes: Sequence[Tensor] | None = None,
    forget_bias: float = 0.0,
    cell_clip: float = 0.0,
    gate_order: str = "IFGO",
) -> list[Tensor]:
    """One LSTM step: [input gate, cell, forget gate, output gate, cell input, tanh(cell), hidden].

    `x` is (batch, inputs), the states `cell` and `hidden` are (batch, units), and `weight` is
    (inputs + units, 4 * units). In `gate_order`, G is the cell input. `peepholes` are vectors for
    the input, forget and output gates. A positive `cell_clip` bounds the cell's magnitude.
    """
    operands = Operands("lstm_cell", x=x, cell=cell, hidden=hidden, weight=weight, bias=bias)
    step = _Lstm(operands, 2, peepholes, forget_bias, cell_clip, gate_order)
    driven = _product([step.batch], x, weight, (0, step.inputs), "lstm_driven")
    fed = _product([step.batch], hidden, weight, (step.inputs, step.hidden), "lstm_fed_back")

    def values(b: Var, j: Var) -> list[Expr]:
        old = widened(cell(b, j))
        return step.values(lambda n: driven(b, n) + fed(b, n) + widened(bias(n)), old, j)

    return _results(cell.shape, values, x.dtype)


@roles(operands="x")
def lstm_cells(
    x: Tensor,
    cell: Tensor,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor,
    peepholes: Sequence[Tensor] | None = None,
    forget_bias: float = 0.0,
    cell_clip: float = 0.0,
    gate_order: str = "IFGO",
    length: Any = None,
) -> list[Tensor]:
    """The results of `lstm_cell` at each step of `x`, (steps, batch, inputs).

    They are zeros from the step `length` on, which may be a tensor.
    """
    states = {"cell": cell, "hidden": hidden}
    operands = Operands("lstm_cells", x=x, **states, weight=weight, bias=bias, length=length)
    step = _Lstm(operands, 3, peepholes, forget_bias, cell_clip, gate_order)
    steps, dtype = x.shape[0], accumulator(x.dtype)
    # Row 0 of a state is its start, so row t follows from the input t - 1.
    rows = [steps + 1, step.batch]
    cells, hiddens = (te.placeholder([*rows, step.hidden], dtype, name) for name in states)
    sums = te.placeholder([*rows, 4 * step.hidden], dtype, "sums")
    driven = _product([steps, step.batch], x, weight, (0, step.inputs), "lstm_driven")
    below = step.inputs, step.hidden
    fed = _product(rows, lambda t, b, k: hiddens(t - 1, b, k), weight, below, "lstm_fed_back")
    next_sums = stage(
        sums.shape, lambda i: driven(i[0] - 1, *i[1:]) + fed(i) + widened(bias(i[2])), "next_sums"
    )

    def following(t: Var, b: Var, j: Var) -> list[Expr]:
        return step.values(lambda n: next_sums(t, b, n), cells(t - 1, b, j), j)

    updates = [
        stage(cells.shape, lambda i: following(*i)[_LSTM_VALUES.index(name)], f"next_{name}")
        for name in states
    ]
    starts = [
        stage([1, *state.shape], lambda i: widened(state(i[1:])), f"first_{name}")
        for name, state in states.items()
    ]
    starts.append(stage([1, *sums.shape[1:]], lambda _: cast(0, dtype), "first_sums"))
    all_cells, _, all_sums = te.scan(starts, [*updates, next_sums], [cells, hiddens, sums])

    def values(t: Var, b: Var, j: Var) -> list[Expr]:
        found = step.values(lambda n: all_sums(t + 1, b, n), all_cells(t, b, j), j)
        if length is None:
            return found
        return [select(t < operands.scalar("length", "int64"), each, 0) for each in found]

    return _results([steps, *cell.shape], values, x.dtype)


def lstm_cell_grad(
    cell_grad: Tensor,
    hidden_grad: Tensor,
    old_cell: Tensor,
    results: Sequence[Tensor],
    peepholes: Sequence[Tensor] | None = None,
    gate_order: str = "IFGO",
) -> list[Tensor]:
    """The gradients for the old cell, the gates' weighted sums and each of three peepholes.

    `results` are the first six of `lstm_cell`. Clipping is taken to pass gradients on.
    """
    saved = dict(zip(_LSTM_VALUES[:6], results, strict=True))
    heads = {"cell_grad": cell_grad, "hidden_grad": hidden_grad}
    operands = Operands("lstm_cell_grad", old_cell=old_cell, **heads, **saved)
    shape, dtype = operands.floats("old_cell", 2), old_cell.dtype
    operands.optional(**dict.fromkeys([*heads, *saved], shape))
    _check_order(operands, gate_order)
    holes = _peepholes(operands, peepholes, shape[1])

    def gradients(i: list[Var]) -> dict[str, Expr]:
        old, by_cell, by_hidden, admit, _, keep, emit, fresh, squashed = (
            widened(each(i)) for each in operands.tensors.values()
        )
        found = {"O": by_hidden * squashed * emit * (1 - emit)}
        by_cell = by_cell + by_hidden * emit * (1 - squashed * squashed)
        if holes:
            by_cell = by_cell + found["O"] * widened(holes[2](i[1]))
        found["I"] = by_cell * fresh * admit * (1 - admit)
        found["F"] = by_cell * old * keep * (1 - keep)
        found["G"] = by_cell * admit * (1 - fresh * fresh)
        found["old"] = by_cell * keep
        for letter, hole in zip("IF", holes, strict=False):
            found["old"] = found["old"] + found[letter] * widened(hole(i[1]))
        return found

    by = {x: stage(shape, lambda i: gradients(i)[x], f"lstm_grad_{x}") for x in (*"IFGO", "old")}

    def by_peephole(letter: str, seen: Tensor) -> Tensor:
        b, name = te.reduce_axis((0, shape[0]), "b"), f"lstm_grad_peephole_{letter}"
        if not holes:
            return stage(shape[1:], lambda _: cast(0, dtype), name)
        total = stage(
            shape[1:], lambda i: sum_of_products(by[letter](b, *i), seen(b, *i), b, dtype), name
        )
        return narrowed(total, dtype)

    by_sums = _joined([by[letter] for letter in gate_order], dtype, "lstm_grad_sums")
    by_holes = map(by_peephole, "IFO", (old_cell, old_cell, saved["cell"]))
    return [narrowed(by["old"], dtype), by_sums, *by_holes]


def _gru_sizes(operands: Operands) -> tuple[Any, Any, Any]:
    batch, inputs = operands.floats("x", 2)
    _, units = operands.expect("hidden", [batch, None])
    operands.expect("gate_weight", [inputs + units, 2 * units])
    operands.expect("fresh_weight", [inputs + units, units])
    return batch, inputs, units


@roles(operands="x")
def gru_cell(
    x: Tensor,
    hidden: Tensor,
    gate_weight: Tensor,
    fresh_weight: Tensor,
    gate_bias: Tensor,
    fresh_bias: Tensor,
) -> list[Tensor]:
    """One step of a gated recurrent unit: [reset gate, update gate, candidate, hidden].

    `gate_weight`, (inputs + units, 2 * units), serves the reset gate and then the update gate.
    The reset gate scales `hidden` before `fresh_weight`, (inputs + units, units), is applied.
    """
    weights = {"gate_weight": gate_weight, "fresh_weight": fresh_weight}
    biases = {"gate_bias": gate_bias, "fresh_bias": fresh_bias}
    operands = Operands("gru_cell", x=x, hidden=hidden, **weights, **biases)
    batch, inputs, units = _gru_sizes(operands)
    operands.expect("gate_bias", [2 * units])
    operands.expect("fresh_bias", [units])

    def layer(state: Tensor, weight: Tensor, bias: Tensor, name: str) -> Callable[..., Expr]:
        driven = _product([batch], x, weight, (0, inputs), f"{name}_driven")
        fed = _product([batch], state, weight, (inputs, units), f"{name}_fed_back")
        return lambda b, n: driven(b, n) + fed(b, n) + widened(bias(n))

    shape, gates = hidden.shape, layer(hidden, gate_weight, gate_bias, "gru_gates")
    reset = stage(shape, lambda i: te.sigmoid(gates(*i)), "gru_reset")
    update = stage(shape, lambda i: te.sigmoid(gates(i[0], i[1] + units)), "gru_update")
    kept = stage(shape, lambda i: reset(i) * widened(hidden(i)), "gru_kept")
    sums = layer(kept, fresh_weight, fresh_bias, "gru_fresh")
    fresh = stage(shape, lambda i: te.tanh(sums(*i)), "gru_fresh")
    new = stage(shape, lambda i: fresh(i) + update(i) * (widened(hidden(i)) - fresh(i)), "gru")
    return [narrowed(each, x.dtype) for each in (reset, update, fresh, new)]


def gru_cell_grad(
    grads: Tensor,
    x: Tensor,
    hidden: Tensor,
    gate_weight: Tensor,
    fresh_weight: Tensor,
    results: Sequence[Tensor],
) -> list[Tensor]:
    """The gradients for `x`, for `hidden`, and for the weighted sums of the candidate and gates.

    `results` are the first three of `gru_cell`.
    """
    saved = dict(zip(("reset", "update", "fresh"), results, strict=True))
    weights = {"gate_weight": gate_weight, "fresh_weight": fresh_weight}
    operands = Operands("gru_cell_grad", grads=grads, x=x, hidden=hidden, **weights, **saved)
    batch, inputs, units = _gru_sizes(operands)
    operands.optional(**dict.fromkeys(["grads", *saved], (batch, units)))
    shape, wide = hidden.shape, accumulator(x.dtype)
    head, old, reset, update, fresh = (narrowed(each, wide) for each in (grads, hidden, *results))

    def back(by_sums: Tensor, weight: Tensor, name: str) -> Tensor:
        k = te.reduce_axis((0, weight.shape[1]), "k")
        return stage(
            [batch, inputs + units],
            lambda i: sum_of_products(by_sums(i[0], k), weight(i[1], k), k, wide),
            name,
        )

    by_fresh = stage(
        shape, lambda i: head(i) * (1 - update(i)) * (1 - fresh(i) * fresh(i)), "gru_grad_fresh"
    )
    by_update = stage(
        shape,
        lambda i: head(i) * (old(i) - fresh(i)) * update(i) * (1 - update(i)),
        "gru_grad_update",
    )
    via_fresh = back(by_fresh, fresh_weight, "gru_via_fresh")

    def through_reset(i: list[Var]) -> Expr:
        return via_fresh(i[0], inputs + i[1]) * reset(i)

    by_reset = stage(shape, lambda i: through_reset(i) * old(i) * (1 - reset(i)), "gru_grad_reset")
    by_gates = _joined([by_reset, by_update], wide, "gru_grad_gates")
    via_gates = back(by_gates, gate_weight, "gru_via_gates")
    by_x = stage(x.shape, lambda i: via_gates(i) + via_fresh(i), "gru_grad_x")
    by_hidden = stage(
        shape,
        lambda i: via_gates(i[0], inputs + i[1]) + through_reset(i) + head(i) * update(i),
        "gru_grad_hidden",
    )
    return [narrowed(each, x.dtype) for each in (by_x, by_hidden, by_fresh, by_gates)]
