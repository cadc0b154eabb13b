"""Scatter-style operations: the place that a value goes to is computed, often from data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..ir.errors import ExpressionError
from ..ir.expr import TRUE, Const, Var
from ..ir.literals import in_one_reading, is_untyped
from ..ir.operation import ScatterOp
from ..ir.operators import as_condition, zero
from ..ir.tensor import IterVar, Tensor, spatial_axis
from .axes import axes_for
from .checks import (
    as_list,
    check_attributes,
    check_integer,
    check_name,
    check_scope,
    check_shape,
    register_axis,
)
from .declare import as_body, results_of
from .reducers import CommReducer, matching
from .tag import resolve_tag


def scatter(
    shape: Any,
    domain: Any,
    index: Callable[..., Any],
    value: Any,
    reducer: CommReducer | None = None,
    init: Any = None,
    where: Any = None,
    name: str = "scatter",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """A tensor of `shape`, to whose element `index(*p)` each point p of `domain` sends `value(*p)`.

    `reducer` folds the values that meet in an element; without one, the last in row-major order
    stays. Elements start as `init`: by default the reducer's identity, or zero. Points at which
    `where(*p)` is false are skipped. A tensor may stand for any of the functions, and a number for
    `value` and `init`.

        counts = te.scatter((256,), pixels.shape, pixels, 1, te.sum)
        sums = te.scatter((n, d), X.shape, lambda i, j: (rows[i], j), X, te.sum)
    """
    owner = f"scatter {check_name(name)!r}"
    if reducer is not None and not isinstance(reducer, CommReducer):
        raise ExpressionError(
            f"the reducer of {owner} is a {type(reducer).__name__}",
            "use te.sum, te.min, te.max or one from te.comm_reducer",
        )
    axes = axes_for(index, check_shape(domain, f"the domain of {owner}"), f"the domain of {owner}")
    extents = enumerate(check_shape(shape, owner))
    elements = [register_axis(spatial_axis(f"ax{n}", extent)) for n, extent in extents]
    point, place = [axis.var for axis in axes], [axis.var for axis in elements]

    indices, sent = as_list(index(*point)), _at(value, point, f"the value of {owner}")
    start = None if init is None else _at(init, place, f"the init of {owner}")
    chosen = TRUE if where is None else _at(where, point, f"`where` of {owner}")
    # Beside float64 values, a histogram's bins are found in float64 too.
    together = in_one_reading([chosen, *indices, *as_list(sent), *as_list(start)])
    chosen, *indices = together[: 1 + len(indices)]
    target = [check_integer(each, f"an index of {owner}") for each in indices]
    if len(target) != len(elements):
        raise ExpressionError(
            f"{owner} has {len(elements)} dimensions, but its index has {len(target)}"
        )
    body = as_body(sent, owner)
    if start is not None and (isinstance(sent, int | float) or is_untyped(sent)):
        first = as_body(start, owner)[0]  # a plain number follows the dtype of the init
        if not isinstance(first, Const) or (first.dtype.is_float or isinstance(sent, int)):
            body = matching(sent, [first.dtype], f"the value of {owner}")
    dtypes = [each.dtype for each in body]
    is_tuple = isinstance(sent, list | tuple)
    combiner = None if reducer is None else reducer.instantiate(dtypes, is_tuple)
    if start is not None:
        initial = matching(start, dtypes, f"the init of {owner}")
    else:
        initial = list(combiner.identity_element if combiner else map(zero, dtypes))
    condition = as_condition(chosen)
    if condition.dtype.lanes > 1:
        raise ExpressionError(f"`where` of {owner} must be a scalar condition")
    check_scope([*target, *body, condition], point, owner)
    check_scope(initial, place, f"the init of {owner}")

    for axis in axes:
        # An axis that is itself one of the indices keeps its points apart.
        if not any(each is axis.var for each in target):
            axis.iter_type = IterVar.CommReduce if combiner else IterVar.Ordered
    tag, attrs = resolve_tag(tag), check_attributes(attrs)
    return results_of(
        ScatterOp(name, elements, initial, axes, target, body, condition, combiner, tag, attrs)
    )


def _at(given: Any, point: Sequence[Var], role: str) -> Any:
    """The value at `point` of a function, a tensor or a plain value."""
    if not callable(given):
        return given
    if not isinstance(given, Tensor):
        axes_for(given, point, role)  # refuses a function of the wrong arity
    return given(*point)
