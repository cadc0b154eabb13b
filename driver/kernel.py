"""A compiled function that allocates its own results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ..ir.arith.analyzer import Analyzer
from ..ir.dtype import as_dtype
from ..ir.errors import ArgumentError
from ..ir.expr import Const, Expr, Var, index_constant
from ..ir.indexing import to_index
from ..ir.operation import topological_order
from ..ir.sizes import size_values
from ..ir.tensor import Tensor
from ..ir.traverse import substitute
from ..runtime.module import Module
from ..runtime.nd import NDArray
from ..schedule.schedule import Schedule
from .arrays import Shape, allocator, converter, note_written, view
from .caches.memory_cache import remember
from .constants import in_one_block, is_symbolic

__all__ = ["Kernel"]

_dtype_of = functools.cache(as_dtype)  # NumPy is slow to name a dtype


def dimensions(tensor: Tensor) -> list[Expr]:
    lanes = [index_constant(tensor.dtype.lanes)] if tensor.dtype.lanes > 1 else []
    return [*map(to_index, tensor.shape), *lanes]


def like(model: Any, array: Any) -> Any:
    """A NumPy array as the kind of tensor that `model` is, with no copy."""
    return converter(model, _dtype_of(array.dtype), on_device=False)(array)


class Kernel:
    """What `compile` returns. Call it on the inputs; `out` receives the results if it is given.

    New results are of the first array's kind: NumPy, PyTorch or `tw.nd`.
    """

    def __init__(
        self,
        module: Module,
        schedule: Schedule,
        inputs: Sequence[Tensor | Var],
        outputs: Sequence[Tensor],
        constants: Mapping[Tensor | Var, Any],
        returns_tuple: bool,
    ):
        """The module's arguments are the inputs, the outputs and then the `constants`."""
        self.module, self.schedule = module, schedule
        self._inputs, self._outputs = list(inputs), list(outputs)
        self._fixed, self.constant_arguments = list(constants), tuple(constants.values())
        self._returns_tuple = returns_tuple
        self._run = module.entry_func
        self._first_array = next((n for n, x in enumerate(inputs) if isinstance(x, Tensor)), None)
        self._sizes = {var for x in outputs for extent in dimensions(x) for var in extent.variables}
        self._plans: dict[Any, list[tuple[Callable[[], Any], Shape, Any]]] = {}

    def _given_results(self, arguments: Sequence[Any], out: Any) -> Sequence[Any] | None:
        if len(arguments) != len(self._inputs):
            names = ", ".join(each.name for each in self._inputs)
            raise ArgumentError(
                f"expected {len(self._inputs)} inputs ({names}), but got {len(arguments)}",
                "pass arrays for the results as `out=`",
            )
        if out is None:
            return None
        results = out if isinstance(out, list | tuple) else (out,)
        if len(results) != len(self._outputs):
            raise ArgumentError(
                f"out: expected {len(self._outputs)} arrays, but got {len(results)}"
            )
        return results

    def __call__(self, *arguments: Any, out: Any = None) -> Any:
        results = self._given_results(arguments, out)
        model = None if self._first_array is None else arguments[self._first_array]
        is_plain = type(model) is np.ndarray
        values = arguments if is_plain else self._views(arguments, self._inputs)
        if results is not None:
            if type(results[0]) is np.ndarray:
                self._run(*values, *results, *self.constant_arguments)
            else:
                self._run(*values, *self._views(results, self._outputs), *self.constant_arguments)
                for each in results:
                    note_written(each)
        else:
            results = [make() for make, _, _ in self._plan(values)]
            self._run(*values, *results, *self.constant_arguments)
            if not is_plain:
                results = [like(model, each) for each in results]
        return tuple(results) if self._returns_tuple else results[0]

    def _views(self, values: Sequence[Any], parameters: Sequence[Tensor | Var]) -> list[Any]:
        """The arrays in the form that the gate takes fastest. It refuses whatever is no array."""
        views = []
        for value, parameter in zip(values, parameters, strict=True):
            is_quick = type(parameter) is Tensor and type(value) is not NDArray
            array = view(value, f"argument {parameter.name}") if is_quick else None
            views.append(array if type(array) is np.ndarray else value)
        return views

    def _plan(self, arguments: Sequence[Any]) -> list[tuple[Callable[[], Any], Shape, Any]]:
        """How to allocate each result."""
        key = tuple(map(self._sizes_in, self._inputs, arguments)) if self._sizes else ()
        plan = self._plans.get(key)
        if plan is None:
            values = self._solve(key) if self._sizes else {}
            plan = []
            for tensor in self._outputs:
                extents = Analyzer().simplify_all(substitute(x, values) for x in dimensions(tensor))
                shape = tuple(int(x) if isinstance(x, Const) else -1 for x in extents)
                if min(shape, default=0) < 0:
                    raise ArgumentError(
                        f"the inputs give the result {tensor.name!r} the shape {extents}",
                        "check their shapes, or pass the result as `out=`",
                    )
                plan.append((allocator(shape, tensor.dtype.numpy), shape, tensor.dtype.numpy))
            remember(self._plans, key, plan)
        return plan

    def _sizes_in(self, parameter: Tensor | Var, argument: Any) -> Any:
        if isinstance(parameter, Var):
            if parameter.index not in self._sizes:
                return None
            if not hasattr(argument, "__index__"):
                raise ArgumentError(
                    f"argument {parameter.name}: expected an integer, but got {argument!r}"
                )
            return argument.__index__()
        shape = getattr(argument, "shape", None)
        if shape is None or len(shape) != parameter.ndim + (parameter.dtype.lanes > 1):
            got = f"a {type(argument).__name__}" if shape is None else f"the shape {tuple(shape)}"
            raise ArgumentError(
                f"argument {parameter.name}: expected an array of shape {parameter.shape}, "
                f"but got {got}"
            )
        return shape

    def _solve(self, given: Sequence[Any]) -> dict[Var, Expr]:
        """The size variables. The kernel itself checks that the arguments agree on them."""
        equations: list[tuple[Expr, Expr]] = []
        fixed = zip(self._fixed, self.constant_arguments, strict=True)
        known = [(x, self._sizes_in(x, value)) for x, value in fixed if is_symbolic(x)]
        for parameter, value in [*known, *zip(self._inputs, given, strict=True)]:
            if isinstance(parameter, Tensor):
                actual = (index_constant(int(extent)) for extent in value)
                equations += zip(dimensions(parameter), actual, strict=True)
            elif value is not None:
                equations.append((parameter.index, index_constant(value)))
        return size_values(equations, {})

    def profile(self, *arguments: Any, seconds: float = 0.3) -> Any:
        """`Module.profile`, on the inputs alone."""
        results = self(*arguments)
        results = results if self._returns_tuple else (results,)
        return self.module.profile(*arguments, *results, *self.constant_arguments, seconds=seconds)

    def get_source(self, fmt: str = "") -> str:
        return self.module.get_source(fmt)

    def __reduce__(self) -> tuple[Any, ...]:
        # Producers go first, so that pickle need not recurse through a deep network.
        order = topological_order(each.op for each in self._outputs)
        parts = self.module, self.schedule, self._inputs, self._outputs
        return _restored, (
            order,
            type(self),
            parts,
            self._fixed,
            self.constant_arguments,
            self._returns_tuple,
        )

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Of all that a kernel holds, only its schedule can be changed."""
        twin = self.__copy__()
        twin.schedule = self.schedule.copy_at(len(self.schedule.steps))
        return twin

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(x.name for x in each) for each in (self._inputs, self._outputs)
        )
        return f"Kernel(({inputs}) -> {outputs})"


def _restored(
    order: Any, kind: Any, parts: Any, fixed: Any, values: Sequence[Any], returns_tuple: bool
) -> Any:
    """An unpickled kernel, with its constants aligned again."""
    arrays = {x: value for x, value in zip(fixed, values, strict=True) if isinstance(x, Tensor)}
    copies = in_one_block({x: (array.shape, array.dtype) for x, array in arrays.items()})
    for tensor, array in arrays.items():
        copies[tensor][...] = array
    return kind(*parts, dict(zip(fixed, values, strict=True)) | copies, returns_tuple)
