"""`iterate`: a state that a step replaces, so many times or until a condition holds."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from numbers import Number
from typing import Any, NoReturn

import numpy as np

from ..ir.arith.analyzer import Analyzer
from ..ir.complex_tensor import ComplexTensor
from ..ir.dtype import BOOL, FLOAT64, INT32, INT64, DType
from ..ir.errors import ExpressionError, ExpressionValueError, user_location
from ..ir.expr import TRUE, ZERO, Const, Expr, TensorLoad, Var, traced_counters
from ..ir.indexing import to_index
from ..ir.inlining import Inliner
from ..ir.loops import depending_on
from ..ir.operand import Operand
from ..ir.operation import ComputeOp, IterateOp, PlaceholderOp, topological_order
from ..ir.operators import cast, is_complex, select
from ..ir.requirements import require, requiring
from ..ir.semantics import INDEX_LIMIT
from ..ir.tensor import Tensor
from ..ir.traverse import memory_nodes
from .axes import reduce_axis
from .checks import as_list, check_integer, check_name, is_axis, of_dtype
from .declare import compute
from .reducers import comm_reducer

MAXIMUM_STATES = 256
MAXIMUM_NESTING = 16

_all = comm_reducer(lambda x, y: x & y, lambda dtype: TRUE, "all")


@requiring
def iterate(
    step: Callable[[Any, Any], Any],
    init: Any,
    count: Any = None,
    until: Callable[[Any], Any] | None = None,
    *,
    name: str = "iterate",
) -> Any:
    """The state after `state = step(t, state)` for each t in range(count), starting from `init`.

    A state is a tensor or a tuple of them, in which a number stands for a tensor of rank 0, and
    a float has the dtype of the widest beside it. `step` is called once, with a symbolic t.
    `until(state)` is tested before each step. Of rank 0 it ends the loop; otherwise it freezes the
    elements at which it holds. With it, `count` may be None.

        root = te.iterate(lambda t, x: (x + A / x) / 2, A, 20)
    """
    owner = f"iterate {check_name(name)!r}"
    _check_function(step, f"the step of {owner}", "t", "state")
    if until is not None:
        _check_function(until, f"`until` of {owner}", "state")
    steps = _check_count(count, until is not None, owner)
    form = _as_state(init, f"{name}.init", f"the init of {owner}", _widest_float(init))
    inits = list(_parts(form))
    if not 0 < len(inits) <= MAXIMUM_STATES:
        raise ExpressionValueError(f"{owner} needs 1 to {MAXIMUM_STATES} states, not {len(inits)}")
    states = [_placeholder(f"{name}.state", n, len(inits), x) for n, x in enumerate(inits)]
    counter = Var("t", steps.dtype, is_size=True)
    outer = traced_counters.set(traced_counters.get() | {counter})
    try:
        returned = step(counter, _in_form(form, iter(states)))
    finally:
        traced_counters.reset(outer)
    updates = list(_parts(_matching(returned, form, counter, f"{name}.next", "its state", owner)))
    stop = frozen = None
    if until is not None:
        first = _test(until, form, f"{name}.init", owner)
        if first.ndim:
            _check_mask(first, inits, owner)
            frozen = len(states)
            mask = PlaceholderOp(f"{name}.frozen", first.shape, BOOL).output(0)
            updates = _freeze(mask, states, updates, f"{name}.next")
        later = _test(until, _in_form(form, iter(updates)), name, owner)
        if frozen is not None:
            later = _either(mask, later, f"{name}.frozen.next")
            inits, states, updates = [*inits, first], [*states, mask], [*updates, later]
            first, later = (
                _everywhere(first, f"{name}.init.stop"),
                _everywhere(later, f"{name}.all"),
            )
        stop = len(states)
        states.append(PlaceholderOp(f"{name}.stop", (), BOOL).output(0))
        inits, updates = [*inits, first], [*updates, later]
    op = IterateOp(
        name, counter, steps, inits, own_updates(updates, states, counter), states, stop, frozen
    )
    place = user_location()
    require(
        to_index(steps) >= ZERO,
        lambda: f"the count `{steps}` of {owner}, at {place}, must not be negative",
    )
    return _in_form(form, iter(op.outputs))


def own_updates(updates: Sequence[Tensor], states: Sequence[Tensor], counter: Var) -> list[Tensor]:
    """The updates, with a copy for each that is listed again or that the loop does not change."""
    inside = {*depending_on(states, counter, updates), *(state.op for state in states)}
    found: dict[Tensor, None] = {}
    for update in updates:
        is_own = update.op in inside and update not in found
        found[update if is_own else _copy_of(update)] = None
    return list(found)


def _copy_of(tensor: Tensor) -> Tensor:
    result: Tensor = compute(tensor.shape, lambda *i: tensor(*i), f"{tensor.name}.copy")
    return result


def _check_function(function: Any, role: str, *parameters: str) -> None:
    remedy = "call it as te.iterate(lambda t, state: ..., init, count, until=lambda state: ...)"
    if not callable(function) or isinstance(function, Tensor):
        raise ExpressionError(f"{role} is a {type(function).__name__}, not a function", remedy)
    try:
        inspect.signature(function).bind(*parameters)
    except ValueError:  # some built-in callables have no signature
        pass
    except TypeError:
        given, taken = ", ".join(parameters), inspect.signature(function)
        reason = f"{role} is called with ({given}), but takes {taken}"
        raise ExpressionError(reason, f"{remedy}; a tuple of tensors is one state") from None


def _check_count(count: Any, may_stop: bool, owner: str) -> Expr:
    role = f"the count of {owner}"
    if count is None:
        if not may_stop:
            raise ExpressionValueError(f"{owner} would never end", "give a count, or `until`")
        return cast(INDEX_LIMIT, INT64)
    if isinstance(count, bool) or not isinstance(count, Number | Operand):
        raise ExpressionError(f"{role} must be an integer, not {count!r}")
    steps = check_integer(count, role)
    if steps.reads_memory or any(map(is_axis, steps.variables)):
        raise ExpressionError(
            f"{role}, `{steps}`, depends on an axis or on tensor elements",
            "use a number or a te.var; to stop on data, count in the state and give `until`",
        )
    if isinstance(steps, Const) and not 0 <= steps.value <= INDEX_LIMIT:
        fault = "must not be negative" if steps.value < 0 else "is beyond the limit of 2**48"
        raise ExpressionValueError(f"{role}, {steps.value}, {fault}")
    return cast(steps, INT64 if steps.dtype.limits[1] > INT32.limits[1] else INT32)


def _widest_float(init: Any) -> DType | None:
    tensors = (each for each in as_list(init) if isinstance(each, Tensor))
    dtypes = (x.dtype.part if x.dtype.is_complex else x.dtype.scalar for x in tensors)
    return max((x for x in dtypes if x.is_float), key=lambda dtype: dtype.bits, default=None)


def _as_state(value: Any, name: str, role: str, floats: DType | None = None, depth: int = 0) -> Any:
    """The same tuples and lists, with tensors in place of numbers and expressions."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, list | tuple) and depth < MAXIMUM_NESTING:
        return _like(value, [_as_state(each, name, role, floats, depth + 1) for each in value])
    if not (isinstance(value, Number | np.generic | Operand) or is_complex(value)):
        raise ExpressionError(
            f"{role} holds a {type(value).__name__}",
            "use tensors and numbers, alone or in a tuple; give an array to a placeholder or jit",
        )
    if isinstance(value, np.number):
        value = cast(value, value.dtype.name)
    elif isinstance(value, float) and floats is not None:
        value = cast(value, floats)
    elif isinstance(value, complex) and floats is FLOAT64:
        value = cast(value, "complex128")
    return compute((), lambda: value, name)


def _like(form: Any, items: Sequence[Any]) -> Any:
    return type(form)(*items) if hasattr(form, "_fields") else type(form)(items)


def _parts(state: Any) -> Iterator[Tensor]:
    """The real tensors of a state."""
    if isinstance(state, ComplexTensor):
        yield from (state.real, state.imag)
    elif isinstance(state, Tensor):
        yield state
    else:
        for each in state:
            yield from _parts(each)


def _in_form(form: Any, parts: Iterator[Tensor]) -> Any:
    if isinstance(form, ComplexTensor):
        return ComplexTensor(next(parts), next(parts))
    if isinstance(form, Tensor):
        return next(parts)
    return _like(form, [_in_form(each, parts) for each in form])


def _placeholder(name: str, place: int, count: int, like: Tensor) -> Tensor:
    return PlaceholderOp(f"{name}{place if count > 1 else ''}", like.shape, like.dtype).output(0)


def _may_be_equal(first: Sequence[Expr], second: Sequence[Expr], reason: str) -> bool:
    """Symbolic extents are left for the kernel to compare."""
    return len(first) == len(second) and all(
        require(to_index(one).equal(to_index(other)), lambda: f"{reason}, at {user_location()}")
        for one, other in zip(first, second, strict=True)
    )


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype}{value.shape}"
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return "nothing" if value is None else f"a {type(value).__name__}"


def _matching(returned: Any, form: Any, counter: Var, name: str, what: str, owner: str) -> Any:
    """What the step returned, as a state of the same `form` as the first."""

    def reason(change: str) -> str:
        sides = f"from {_described(form)} to {_described(returned)}"
        return f"the step of {owner} changes {change} of {what}, {sides}"

    def refuse(change: str, remedy: str) -> NoReturn:
        raise ExpressionError(reason(change), remedy)

    is_group = isinstance(form, list | tuple)
    if returned is None or is_group != isinstance(returned, list | tuple):
        refuse("the form", "return a state like the init")
    if is_group:
        if len(returned) != len(form):
            refuse("the length", "return one tensor for each in the init")
        pairs = enumerate(zip(returned, form, strict=True))
        return [_matching(*pair, counter, name, f"{what}[{n}]", owner) for n, pair in pairs]
    role = f"what the step of {owner} returns for {what}"
    if isinstance(returned, int | float) and not form.dtype.is_complex:
        returned = of_dtype(returned, form.dtype, role)
    returned = _as_state(returned, name, role)
    extents = [Analyzer().simplify(to_index(extent)) for extent in returned.shape]
    varies = any(counter.index in extent.variables for extent in extents)
    if varies or not _may_be_equal(extents, form.shape, reason("the shape")):
        refuse("the shape", "give the init the largest shape, and change a part of it")
    if returned.dtype is not form.dtype:
        refuse("the dtype", "convert one of them with astype; write a number as np.float64(0)")
    if all(
        Analyzer().can_prove(one.equal(to_index(other)))
        for one, other in zip(extents, form.shape, strict=True)
    ):
        return returned
    return compute(form.shape, lambda *i: returned(*i), name)


def _test(until: Callable[[Any], Any], state: Any, name: str, owner: str) -> Tensor:
    returned, role = until(state), f"`until` of {owner}"
    is_single = isinstance(returned, Operand | bool | np.bool_)
    test = _as_state(returned, f"{name}.until", role) if is_single else returned
    if not isinstance(test, Tensor) or test.dtype is not BOOL:
        raise ExpressionError(
            f"{role} must give a tensor of bool, but gave {_described(test)}",
            "return a comparison, such as `residual < 1e-6`",
        )
    return test


def _check_mask(mask: Tensor, states: Sequence[Tensor], owner: str) -> None:
    for state in states:
        reason = f"`until` of {owner} has the shape {mask.shape}, but a state has {state.shape}"
        if not _may_be_equal(mask.shape, state.shape[: mask.ndim], reason):
            raise ExpressionError(
                reason,
                "give it rank 0 to end the loop, or the shape that every state starts with to "
                "freeze elements one by one",
            )


def _either(first: Tensor, second: Tensor, name: str) -> Tensor:
    result: Tensor = compute(first.shape, lambda *i: first(*i) | second(*i), name)
    return result


def _everywhere(mask: Tensor, name: str) -> Tensor:
    axes = [reduce_axis((0, extent), f"k{place}") for place, extent in enumerate(mask.shape)]
    result: Tensor = compute((), lambda: _all(mask(*axes), axis=axes), name)
    return result


def _lookups(states: Sequence[Tensor], updates: Sequence[Tensor]) -> Inliner:
    """The elementwise stages of a step that read where data says, and those that read them."""
    inliner, inside = Inliner(), {state.op for state in states}
    for op in topological_order(update.op for update in updates):
        if inside.isdisjoint(tensor.op for tensor in op.input_tensors):
            continue
        inside.add(op)
        if (
            isinstance(op, ComputeOp)
            and op.reduction is None
            and any(
                node.tensor in inliner.definitions or any(x.reads_memory for x in node.operands)
                for node in memory_nodes(op.definition.values)
                if isinstance(node, TensorLoad)
            )
        ):
            inliner.definitions |= dict.fromkeys(op.outputs, op.definition_with_slopes)
    return inliner


def _freeze(
    mask: Tensor, states: Sequence[Tensor], updates: Sequence[Tensor], name: str
) -> list[Tensor]:
    """Updates that keep the state where `mask` holds, and follow none of its indices there."""
    inliner = _lookups(states, updates)

    def too_large() -> NoReturn:
        raise ExpressionError(f"the lookups in {name!r} are nested too deeply to be frozen")

    def element(state: Tensor, update: Tensor, index: Sequence[Expr]) -> Expr:
        (new,) = inliner.expand([update(*map(to_index, index))], too_large)
        return select(mask(*index[: mask.ndim]), state(*index), new, "if_then_else")

    # States of one shape share a stage, so that each is read before any is overwritten.
    groups: dict[tuple[int, ...], list[int]] = {}
    for place, state in enumerate(states):
        if updates[place] is not state:
            shape = tuple(id(to_index(extent)) for extent in state.shape)
            groups.setdefault((state.dtype.lanes, *shape), []).append(place)
    results = list(updates)
    for places in groups.values():

        def values(*index: Expr) -> list[Expr]:
            return [element(states[n], updates[n], index) for n in places]

        made = compute(states[places[0]].shape, values, name)
        for place, tensor in zip(places, made if places[1:] else [made], strict=True):
            results[place] = tensor
    return results
