"""Long short-term memory, as a scan over time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import te
from ...ir.expr import Expr, Var
from ...ir.operators import cast
from ...ir.tensor import Tensor
from ..interpolation import added
from ..operands import Operands
from ..roles import roles
from ..stages import accumulator, stage, sum_of_products

Activation = Callable[[Any], Expr]


@roles()
def lstm(
    Xs: Tensor,
    Wi: Tensor,
    Wh: Tensor,
    Bi: Tensor | None = None,
    Bh: Tensor | None = None,
    h_init: Tensor | None = None,
    c_init: Tensor | None = None,
    proj: Tensor | None = None,
    p_i: Tensor | None = None,
    p_f: Tensor | None = None,
    p_o: Tensor | None = None,
    f_act: Activation = te.sigmoid,
    g_act: Activation = te.tanh,
    h_act: Activation = te.tanh,
    reverse: bool = False,
    weight_layout: str = "IFGO",
) -> tuple[Tensor, Tensor]:
    """The hidden states and the cell states of an LSTM over `Xs`, (steps, batch, inputs).

    `Wi` is (4 * hidden, inputs), `Wh` is (4 * hidden, outputs), and the biases `Bi` and `Bh` are
    (4 * hidden,), with the input, forget, cell and output gates in the order of `weight_layout`.
    `proj`, (outputs, hidden), projects the hidden state. `p_i`, `p_f` and `p_o` are peepholes of
    the shape (batch, hidden). The states start as `h_init` and `c_init`, or else as zeros. `f_act`
    serves the three gates, `g_act` the cell's input and `h_act` its output. With `reverse` the
    last step is read first; the results are always in the order in which they were computed.
    """
    states = {"h_init": h_init, "c_init": c_init, "p_i": p_i, "p_f": p_f, "p_o": p_o}
    operands = Operands("lstm", Xs=Xs, Wi=Wi, Wh=Wh, Bi=Bi, Bh=Bh, proj=proj, **states)
    steps, batch, inputs = operands.floats("Xs", 3)
    rows, _ = operands.expect("Wi", [None, inputs])
    hidden = operands.quotient("the rows of Wi", rows, "the number of gates", 4)
    outputs = hidden if proj is None else operands.expect("proj", [None, hidden])[0]
    operands.expect("Wh", [rows, outputs])
    operands.optional(Bi=[rows], Bh=[rows], h_init=[batch, outputs])
    operands.optional(**dict.fromkeys(("c_init", "p_i", "p_f", "p_o"), (batch, hidden)))
    if not isinstance(weight_layout, str) or sorted(weight_layout) != sorted("IFGO"):
        raise operands.refuse(f"weight_layout, {weight_layout!r}, is not an order of IFGO")
    dtype = accumulator(Xs.dtype)

    def product(times: Any, source: Callable[..., Expr], weight: Tensor, name: str) -> Tensor:
        k = te.reduce_axis((0, weight.shape[1]), "k")
        return stage(
            [times, batch, weight.shape[0]],
            lambda i: sum_of_products(source(i[0], i[1], k), weight(i[2], k), k, dtype),
            name,
            name,
        )

    def start(given: Tensor | None, width: Any, name: str) -> Tensor:
        return stage(
            [1, batch, width], lambda i: cast(0 if given is None else given(i[1:]), dtype), name
        )

    # Row 0 of a state is its start, so step t reads the input t - 1.
    h_state = te.placeholder([steps + 1, batch, outputs], dtype, "h_state")
    c_state = te.placeholder([steps + 1, batch, hidden], dtype, "c_state")
    driven = product(steps, Xs, Wi, "Xi2h")
    recurrent = product(steps + 1, lambda t, b, k: h_state(t - 1, b, k), Wh, "s_h2h")

    def gate(
        letter: str, indices: list[Var], peephole: Tensor | None = None, cell: Any = 0
    ) -> Expr:
        t, b, j = indices
        row = weight_layout.index(letter) * hidden + j
        terms = [driven(steps - t if reverse else t - 1, b, row), recurrent(t, b, row)]
        terms += [bias(row).astype(dtype) for bias in (Bi, Bh) if bias is not None]
        return added(terms if peephole is None else [*terms, peephole(b, j).astype(dtype) * cell])

    def next_cell(i: list[Var]) -> Expr:
        cell = c_state(i[0] - 1, *i[1:])
        fresh = f_act(gate("I", i, p_i, cell)) * g_act(gate("G", i))
        return f_act(gate("F", i, p_f, cell)) * cell + fresh

    next_c = stage(c_state.shape, next_cell, "next_c")
    next_h = stage(
        c_state.shape, lambda i: f_act(gate("O", i, p_o, next_c(i))) * h_act(next_c(i)), "next_h"
    )
    if proj is not None:
        next_h = product(steps + 1, next_h, proj, "next_h_proj")
    starts = [start(h_init, outputs, "h_init"), start(c_init, hidden, "c_init")]
    all_h, all_c = te.scan(starts, [next_h, next_c], [h_state, c_state], name="lstm_scan")

    def after_start(state: Tensor, name: str) -> Tensor:
        shape = [steps, *state.shape[1:]]
        return stage(shape, lambda i: state(i[0] + 1, *i[1:]).astype(Xs.dtype), name)

    return after_start(all_h, "hidden_states"), after_start(all_c, "cell_states")
