import math

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose, assert_array_equal

from support.evaluation import apply_each, floats, ints
from tilewright import te
from tilewright.ir.errors import ExpressionError
from tilewright.te import sugar, tir


def test_constants():
    values = [True, 1, 2**31, 0.5, 1e300, np.int64(1), np.float16(1)]
    dtypes = ["bool", "int32", "int64", "float32", "float64", "int64", "float16"]
    assert [tir.const(value).dtype for value in values] == dtypes
    assert te.const(2.9, "int32").value == 2 and te.const(0.1, "float64").value == 0.1
    assert [te.const(value).dtype for value in (2, 2.0, 2.5)] == ["int32", "int32", "float32"]
    assert te.min_value("float16").value == -65504 and te.max_value("uint64").value == 2**64 - 1
    assert te.max_value("bfloat16").value == (2 - 2**-7) * 2.0**127


@pytest.mark.parametrize(
    "name,reference",
    [
        ("atan2", np.arctan2), ("hypot", np.hypot), ("copysign", np.copysign), ("fmod", np.fmod),
        ("nextafter", np.nextafter), ("pow", np.power),
    ],
)  # fmt: skip
def test_functions_of_two_floats(name, reference):
    x, y = np.abs(floats(9)), floats(10)[1:]
    assert_allclose(apply_each(getattr(tir, name), x, y), reference(x, y), rtol=2e-7)


def test_integer_functions():
    x = np.array([0, 1, -1, 2**40, -7], "int64")
    assert_array_equal(apply_each(tir.clz, x), np.int32([64, 63, 0, 23, 0]), strict=True)
    assert_array_equal(apply_each(te.popcount, x), [0, 1, 64, 1, 62])
    assert_array_equal(apply_each(lambda v: tir.ceildiv(v, 4), x), [0, 1, 0, 2**38, -1])
    assert_array_equal(apply_each(lambda v: tir.ldexp(3.0, v), x), [3, 6, 1.5, np.inf, 3 / 128])
    assert_array_equal(apply_each(te.round, x), x, strict=True)
    assert not apply_each(te.isnan, x).any()


def test_nodes_build_and_match():
    x = tir.Var("x", "int32")
    nodes = [
        (tir.IntImm("int8", 3), tir.IntImm), (tir.FloatImm("float16", 3), tir.FloatImm),
        (x, tir.Var), (x + 1, tir.Add), (tir.Cast("float32", x), tir.Cast),
        (tir.Select(x > 0, x, 1), tir.Select), (te.reduce_axis((0, 2)), tir.IterVar),
    ]  # fmt: skip
    for node, own in nodes:
        assert [kind for _, kind in nodes if isinstance(node, kind)] == [own]
    got = apply_each(lambda v: tir.Let(x, v + 1, x * x), ints(5))
    assert_array_equal(got, (ints(5) + 1) ** 2)


def test_calls_by_name():
    x = floats(5)
    assert_allclose(
        apply_each(lambda v: tir.call_intrin("float32", "tir.exp", v), x), np.exp(x), 1e-6
    )
    got = apply_each(lambda v: tir.call_pure_extern("float32", "cbrtf", v), x)
    assert_allclose(got, np.cbrt(x), rtol=1e-6)


@pytest.mark.parametrize(
    "name,operands,want",
    [
        ("add", (1, 2, 3.5), 6.5), ("sub", (10, 1, 2), 7), ("mul", (2, 3, 4), 24),
        ("div", (-7, 2), -3), ("div", (7.0, 2, 2), 1.75), ("rem", (-7, 2), -1),
        ("rem", (7.5, -2), 1.5), ("eq", (2, 2, True), True), ("min", (3, 1, 2), 1),
        ("max", (3, math.nan), math.nan), ("pow", (2.0, 3, 2), 64), ("abs", (-3,), 3),
        ("ceil", (1.25,), 2), ("floor", (-1.25,), -2), ("round", (2.5,), 2),
        ("popcount", (11,), 3), ("exp", (0.0,), 1), ("log", (1.0,), 0), ("sqrt", (9.0,), 3),
        ("sigmoid", (0.0,), 0.5), ("tanh", (0.0,), 0), ("trunc", (-1.75,), -1),
    ],
)  # fmt: skip
def test_sugar_agrees_on_numbers_and_expressions(name, operands, want):
    function = getattr(sugar, name)
    assert isinstance(function(*operands), int | float)
    assert_array_equal(function(*operands), want)
    got = apply_each(lambda first: function(first, *operands[1:]), np.array(operands[:1]))
    assert_array_equal(got, [want])


def test_sugar_declarations_and_control():
    assert [sugar.const(1).dtype, sugar.const(0.5).dtype] == ["int64", "float64"]
    assert sugar.cast(1, "uint8").dtype == sugar.tvar("x", "uint8").dtype == "uint8"
    assert sugar.compute(3, sugar.placeholder(3, "A"), "B").op.input_tensors[0].name == "A"
    assert sugar.exp(1) == math.e and sugar.tif(False, lambda: 1 / 0, 4) == 4

    def formula(x):
        bindings = {"d": sugar.sub(x, 50), "square": lambda d: sugar.mul(d, d)}
        return sugar.tlet(bindings, lambda square, d: sugar.tif(d > 0, square, d))

    x = ints(9)
    want = np.where(x > 50, (x - 50) ** 2, x - 50)
    assert_array_equal(apply_each(formula, x), want)
    assert [formula(int(each)) for each in x] == list(want)


x, y = sympy.symbols("x y", real=True)


@pytest.mark.parametrize(
    "formula",
    [
        (x / 2 * (1 + sympy.erf(x / sympy.sqrt(2)))).diff(x),
        x**7 / y**2 - 1 / x + sympy.pi / 3,
        1 / sympy.sqrt(x**2 + 1) + sympy.Abs(y) ** sympy.Rational(1, 3),
        sympy.Piecewise((x, (x > 0) & (y <= 0.5)), (sympy.sign(y), x < -1), (sympy.E, True)),
        sympy.Max(x, y, 0).diff(x) + sympy.Mod(x, 2) + sympy.atan2(x, y),
    ],
)
def test_from_sympy(formula):
    a, b = floats(2, 12).astype("float64")
    want = [float(formula.subs({x: p, y: q})) for p, q in zip(a, b, strict=True)]
    got = apply_each(lambda p, q: te.from_sympy(formula, {x: p, "y": q}), a, b)
    assert_allclose(got, want, rtol=1e-12)


@pytest.mark.parametrize(
    "build,message",
    [
        (lambda: te.const(256, "uint8"), "does not fit"),
        (lambda: te.const(math.inf, "int32"), "does not fit"),
        (lambda: te.const("1"), "must be a number"),
        (lambda: te.all(), "at least one"),
        (lambda: te.if_then_else(te.var(), 1, 2), "must be bool"),
        (lambda: te.power(te.var(), 2), "needs a float"),
        (lambda: tir.Select(te.var() > 0, 1, 2.0), "sides of a Select"),
        (lambda: tir.Let(te.var(), 1.0, 2), "its value's dtype"),
        (lambda: tir.call_intrin("float32", "tir.tvm_mma_sync"), "no intrinsic"),
        (lambda: sugar.tlet({"a": lambda b: b}, 1), "not bound 'b'"),
        (lambda: te.from_sympy("x + 1"), "SymPy expression"),
        (lambda: te.from_sympy(x + y, {x: 1}), "'y' has no value"),
        (lambda: te.from_sympy(sympy.gamma(x), {x: 1}), "cannot translate gamma"),
        (lambda: te.from_sympy(sympy.I * x, {x: 1}), "cannot translate"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ExpressionError, match=message):
        build()
