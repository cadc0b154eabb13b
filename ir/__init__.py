"""The compiler's vocabulary: dtypes, expressions, tensors, operations and loop statements."""

from . import hooks


@hooks.scalar_operators.provided_by
def _scalar_operators() -> object:
    from . import overloading

    return overloading


@hooks.tensor_operators.provided_by
def _tensor_operators() -> object:
    from . import broadcast

    return broadcast


@hooks.complex_arithmetic.provided_by
def _complex_arithmetic() -> object:
    from . import complex_value

    return complex_value


@hooks.printing.provided_by
def _printing() -> object:
    from . import printer

    return printer
