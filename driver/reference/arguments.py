"""Checking the arguments of an evaluation, and finding the sizes that they imply."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.dtype import BFLOAT16, INDEX
from ...ir.errors import ArgumentError
from ...ir.expr import Const, Var, index_constant
from ...ir.operation import Operation
from ...ir.requirements import Requirement
from ...ir.semantics import Array, cast
from ...ir.sizes import size_values
from ...ir.tensor import Tensor
from ...runtime.dlpack import import_tensor
from ...runtime.masks import refuse_mask, unmasked
from ...runtime.pytorch import is_tensor
from .operations import shape_of
from .program import Environment, constants_of, integers


def bind_arguments(parameters: Sequence[Tensor | Var], arguments: Sequence[Any]) -> Environment:
    if len(arguments) != len(parameters):
        names = ", ".join(each.name for each in parameters)
        raise ArgumentError(f"expected {len(parameters)} arguments ({names}), got {len(arguments)}")
    environment = Environment()
    for parameter, argument in zip(parameters, arguments, strict=True):
        if isinstance(parameter, Var):
            _bind_scalar(parameter, argument, environment)
        else:
            environment.arrays[parameter] = _as_array(parameter, argument)
    equations = [
        (extent, index_constant(actual))
        for tensor, array in environment.arrays.items()
        for extent, actual in zip(tensor.shape, array.shape[:-1], strict=True)
        if extent.variables
    ]
    sizes = size_values(equations, constants_of(environment))
    for var in {var for extent, _ in equations for var in extent.variables}:
        if isinstance(value := sizes.get(var.index), Const):
            _bind_scalar(var, value.value, environment)
    for tensor, array in environment.arrays.items():
        if (shape := shape_of(tensor, environment)) != array.shape[:-1]:
            raise ArgumentError(
                f"argument {tensor.name!r} must have the shape {shape}, but has {array.shape[:-1]}"
            )
    return environment


def check_requirements(
    requirements: Sequence[Requirement], operations: Sequence[Operation], environment: Environment
) -> None:
    for each in requirements:
        if each.condition.variables.issubset(environment.scalars):
            holds, *sizes = integers([each.condition, *each.sizes], operations[-1], environment)
            if not holds:
                raise ArgumentError(each.message.format(*sizes))


def _bind_scalar(var: Var, argument: Any, environment: Environment) -> None:
    dtype = var.dtype
    refuse_mask(argument, f"argument {var.name!r}")
    is_scalar = isinstance(argument, np.generic | np.ndarray) and argument.ndim == 0
    number = argument.item() if is_scalar else argument
    if dtype.is_float:
        fits = isinstance(number, float) or (isinstance(number, int) and number.bit_length() < 1024)
    else:
        least, greatest = dtype.limits
        fits = isinstance(number, int) and (0 if var.is_size else least) <= number <= greatest
    if not fits:
        kind = f"{dtype} that is not negative" if var.is_size else dtype
        raise ArgumentError(f"{var.name!r} must be a number of dtype {kind}, but is {argument!r}")
    value = cast([float(number)], dtype) if dtype.is_float else np.array([number], dtype.numpy)
    environment.scalars[var] = value
    if dtype.is_integer:
        environment.scalars[var.index] = cast(value, INDEX)


def _as_array(tensor: Tensor, argument: Any) -> Array:
    dtype = tensor.dtype
    if is_tensor(argument):
        array = import_tensor(argument, f"argument {tensor.name!r}")
    elif hasattr(argument, "__array__"):
        array = unmasked(argument, f"argument {tensor.name!r}")
    elif hasattr(argument, "__dlpack__"):
        array = np.from_dlpack(argument)
    else:
        raise ArgumentError(
            f"argument {tensor.name!r} must be an array, but is a {type(argument).__name__}"
        )
    if dtype.scalar is BFLOAT16 and array.dtype == np.uint16:
        array = array.view(dtype.numpy)
    if array.dtype != dtype.numpy:
        raise ArgumentError(
            f"argument {tensor.name!r} must have the dtype {dtype.scalar}, but has {array.dtype}"
        )
    shape = array.shape
    if dtype.lanes == 1:
        array = array[..., None]
    if array.shape[tensor.ndim :] != (dtype.lanes,):
        lanes = f" and a last one of {dtype.lanes} lanes" if dtype.lanes > 1 else ""
        raise ArgumentError(
            f"argument {tensor.name!r} must have {tensor.ndim} dimensions{lanes}, "
            f"but has the shape {shape}"
        )
    return np.ascontiguousarray(array)
