"""Complex tensors and arrays at the border of a kernel, which sees them as pairs of floats."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..ir.complex_tensor import ComplexTensor
from ..ir.errors import ArgumentError, user_location
from ..ir.expr import Const
from ..te.checks import as_list
from .arrays import note_written, view
from .kernel import Kernel, like


def has_complex(*groups: Any) -> bool:
    return any(type(each) is ComplexTensor for group in groups for each in as_list(group))


def real_tensors(tensors: Any) -> Any:
    """A tensor, or a list of them, with pairs in place of complex ones."""
    if isinstance(tensors, list | tuple):
        return [x.pairs if type(x) is ComplexTensor else x for x in tensors]
    return tensors.pairs if type(tensors) is ComplexTensor else tensors


def real_array(tensor: Any, value: Any) -> Any:
    """If `tensor` is complex, a view of the array for it with a last dimension of 2."""
    if type(tensor) is not ComplexTensor:
        return value
    array = value if type(value) is np.ndarray else view(value, f"argument {tensor.name}")
    if type(array) is not np.ndarray:
        got = f"a {type(value).__name__}"
    elif array.dtype != tensor.dtype.numpy or not _fits(array.shape, tensor.shape):
        got = f"{array.dtype}{list(array.shape)}"
    else:
        return array[..., None].view(tensor.dtype.part.numpy)
    raise ArgumentError(
        f"argument {tensor.name}: expected {tensor.dtype}{tensor.shape} on the CPU, but got {got}",
        None,
        user_location(),
    )


def _fits(shape: Sequence[int], extents: Sequence[Any]) -> bool:
    pairs = zip(shape, extents, strict=False)
    return len(shape) == len(extents) and all(
        n == x.value for n, x in pairs if isinstance(x, Const)
    )


def real_arrays(tensors: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """`real_array` for each. A wrong count is left for the callee to refuse."""
    return [*map(real_array, tensors, values), *values[len(tensors) :]]


def real_constants(constants: Mapping[Any, Any]) -> dict[Any, Any]:
    return {real_tensors(tensor): real_array(tensor, x) for tensor, x in constants.items()}


def _complex_array(tensor: Any, array: Any) -> Any:
    if type(tensor) is not ComplexTensor:
        return array
    pairs = view(array, f"the result {tensor.name}")
    host = pairs if type(pairs) is np.ndarray else pairs.numpy()
    return np.ascontiguousarray(host).view(tensor.dtype.numpy)[..., 0]


def on_complex_arrays(run: Callable[..., Any], inputs: Any, outputs: Any) -> Callable[..., Any]:
    """`run`, a function of the real tensors, as one of the complex tensors that they stand for."""
    parameters, results = as_list(inputs), as_list(outputs)

    def call(*arguments: Any) -> Any:
        made = run(*real_arrays(parameters, arguments))
        arrays = tuple(map(_complex_array, results, as_list(made)))
        return arrays if isinstance(made, tuple) else arrays[0]

    return call


class ComplexKernel(Kernel):
    """A kernel that takes or gives complex arrays. Its module and schedule are those of pairs."""

    def __init__(self, real: Kernel, inputs: Any, outputs: Any):
        vars(self).update(vars(real))
        self._real, self._parameters, self._results = real, as_list(inputs), as_list(outputs)
        self._allocating = on_complex_arrays(real, inputs, outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return ComplexKernel, (self._real, self._parameters, self._results)

    def __call__(self, *arguments: Any, out: Any = None) -> Any:
        results = self._given_results(arguments, out)
        if results is None:
            model = None if self._first_array is None else arguments[self._first_array]
            made = as_list(self._allocating(*arguments))
            results = [like(model, x) if type(x) is np.ndarray else x for x in made]
        else:
            values = real_arrays(self._parameters, arguments)
            self._real(*values, out=real_arrays(self._results, results))
            for each in results:
                note_written(each)
        return tuple(results) if self._returns_tuple else results[0]

    def profile(self, *arguments: Any, seconds: float = 0.3) -> Any:
        return self._real.profile(*real_arrays(self._parameters, arguments), seconds=seconds)
