"""How `jit` takes containers, objects and partial functions apart, and tells calls apart."""

import collections
import dataclasses
import functools
import operator
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support.jit_programs import X
from tilewright import topi


class Attributes(dict):
    def __init__(self, a, b):
        super().__init__(a=a, b=b)
        self.__dict__ = self


@pytest.mark.parametrize(
    "make",
    [
        dict,
        collections.OrderedDict,
        collections.UserDict,
        functools.partial(collections.defaultdict, float),
        Attributes,
    ],
)
def test_a_mapping_keeps_its_keys_and_its_class(make):
    kind = type(make(a=0, b=0))
    difference = tw.jit(lambda p: (p["a"] - p["b"]) * isinstance(p, kind))
    assert_array_equal(difference(make(a=3 * X, b=X)), 2 * X)
    assert_array_equal(difference(make(b=X, a=3 * X)), 2 * X)


@pytest.mark.parametrize("slots", [False, True])
def test_a_dataclass_is_not_initialised_again(slots):
    @dataclasses.dataclass(frozen=True, slots=slots)
    class Layer:
        weight: np.ndarray
        scale: float
        bias: np.ndarray = dataclasses.field(init=False)
        shift = 0.0

        def __post_init__(self):
            object.__setattr__(self, "scale", self.scale / 2)
            object.__setattr__(self, "bias", self.weight[::-1].copy())

        def apply(self):
            return self.weight * self.scale + self.bias + self.shift

    compiled = tw.jit(Layer.apply)
    for shift, weight in (0.0, X), (0.0, -X), (1.0, X):
        Layer.shift, layer = shift, Layer(weight, 4.0)
        assert_array_equal(compiled(layer), layer.apply())


class Named:
    def __init__(self, gain):
        self.gain, self.itself = gain, self

    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0


@pytest.mark.parametrize(
    "read,first,second",
    [
        (lambda v: v.itself.gain, Named(2.0), Named(5.0)),
        (lambda v: v.gain, types.SimpleNamespace(gain=2.0), types.SimpleNamespace(gain=5.0)),
        (lambda v: len(str(*v)), {1: 0}, {True: 0}),
        (lambda v: len(str(*v)), frozenset([1]), frozenset([True])),
        (lambda v: len(str(v)), complex(0, 0), complex(0, -0.0)),
        (lambda v: float(np.copysign(2, v)), np.nan, -np.nan),
        (lambda v: v.stop, slice(2), slice(5)),
        (lambda v: v[0], collections.defaultdict(int), collections.defaultdict(lambda: 5)),
    ],
)
def test_arguments_that_are_equal_but_read_differently(read, first, second):
    compiled = tw.jit(lambda x, v: x * read(v))
    for value in first, second:
        assert_array_equal(compiled(X, value), X * read(value))


def test_partials_and_built_in_functions():
    weight = X.copy()
    assert_array_equal(tw.jit(operator.add)(X, X), 2 * X)
    assert_array_equal(tw.jit(functools.partial(topi.multiply, rhs=2.0))(X), 2 * X)
    weighted = tw.jit(functools.partial(topi.multiply, rhs=weight))
    for weight[0] in 2, 5:
        assert_array_equal(weighted(X), X * weight)
    with pytest.raises(tw.ArgumentError, match="multiply"):
        tw.jit(functools.partial(topi.multiply, rhs=2.0))(X, X)
