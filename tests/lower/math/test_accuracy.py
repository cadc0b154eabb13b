"""Each function keeps the bound that docs/math.md states, on compiled code."""

import re
from pathlib import Path

import mpmath
import numpy as np
import pytest

from support.math_kernels import MACHINES, assert_identical, edge_values, run, ulp_errors
from support.math_reference import arguments, reference
from tilewright.ir.expr import apply, constant
from tilewright.ir.semantics import APPROXIMATE

MANUAL = Path(__file__).parents[3] / "docs" / "math.md"
BOUNDS = {
    name: float(bound)
    for names, bound in re.findall(r"^\| (`.*?) \| ([0-9.]+) \|", MANUAL.read_text(), re.M)
    for name in re.findall(r"`(\w+)`", names)
}

each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])
each_machine = pytest.mark.parametrize("machine", MACHINES)


def call(name, *arrays, **options):
    return run(lambda *values: apply(name, *values), *arrays, **options)


def test_the_manual_bounds_every_function():
    assert BOUNDS.keys() == APPROXIMATE.keys()


@each_dtype
@pytest.mark.parametrize("name", BOUNDS)
def test_error_is_within_the_stated_bound(name, dtype):
    arrays = arguments(name, dtype, 300 if (name, dtype) == ("erf", "float64") else 3000)
    exact = reference(name, *arrays)
    results = {machine: call(name, *arrays, machine=machine) for machine in MACHINES}
    for machine, got in results.items():
        errors = ulp_errors(got, exact)
        worst = errors.argmax()
        assert errors[worst] <= BOUNDS[name], (machine, [a[worst] for a in arrays], got[worst])
    # A scalar never takes a slow path for a neighbour's sake, as a lane of a vector does.
    assert_identical(call(name, *arrays, lanes=1), results["host"])


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_huge_angles_agree_with_mpmath(name):
    angles = np.array([1e22, 6381956970095103 * 2.0**797, *(1.7 * 2.0 ** np.arange(20, 1024, 7))])
    with mpmath.workprec(100):
        exact = [mpmath.nstr(getattr(mpmath, name)(angle), 25) for angle in angles]
    errors = ulp_errors(call(name, angles, lanes=3), np.array(exact).astype(np.longdouble))
    assert errors.max() <= BOUNDS[name]


@each_dtype
@each_machine
def test_representable_results_are_exact(dtype, machine):
    def check(name, want, *arrays):
        got = call(name, *(array.astype(dtype) for array in arrays), machine=machine)
        assert_identical(got, want.astype(dtype))

    info = np.finfo(dtype)
    doublings = np.arange(info.minexp - info.nmant, info.maxexp)
    check("exp2", np.ldexp(1.0, doublings), doublings)
    check("log2", doublings, np.ldexp(1.0, doublings))
    digits = np.arange(11 if dtype == "float32" else 23)
    tens = np.array([float(10 ** int(count)) for count in digits])
    check("exp10", tens, digits)
    check("log10", digits, tens)
    bases, exponents = np.array(
        [(b, e) for b in range(-99, 100) for e in range(34) if abs(b**e) < 2**info.nmant]
    ).T
    check("pow", bases**exponents, bases, exponents)


@each_dtype
@each_machine
@pytest.mark.parametrize(("name", "least"), [("tanh", -1), ("erf", -1), ("sigmoid", 0)])
def test_saturating_functions_reach_their_limits_and_never_pass_them(name, least, dtype, machine):
    got = call(name, np.r_[-800, np.linspace(-40, 40, 200_001)].astype(dtype), machine=machine)
    assert (got.min(), got.max()) == (least, 1) == (got[0], got[-1])


@each_dtype
@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 5, 2.5])
def test_constant_exponents(exponent, dtype):
    bases = np.concatenate([edge_values(dtype), *arguments("exp", dtype, 500)])
    got = run(lambda base: apply("pow", base, constant(base.dtype, exponent)), bases)
    exact = reference("pow", bases, np.full_like(bases, exponent))
    assert ulp_errors(got, exact).max() <= {3: 2, 4: 3, -2: 3, -0.5: 1.5}.get(exponent, 1)
