"""Scalar operators as SPIR-V instructions, with the total semantics of `ir.semantics`.

No operand reaches an instruction for which Vulkan leaves the result undefined.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.dtype import BOOL, INDEX, UINT32, DType
from ...ir.errors import InternalError
from ...ir.expr import Apply, Const
from ...ir.semantics import COMPARISONS, INDEX_LIMIT
from ...runtime.vulkan.numbers import Decoration, Op, Standard, StorageClass
from .writer import Builder, Id, is_real, unsigned

# For floats, for signed integers and for unsigned ones.
_COMPARISONS = {
    "eq": (Op.FOrdEqual, Op.IEqual, Op.IEqual),
    "ne": (Op.FUnordNotEqual, Op.INotEqual, Op.INotEqual),
    "lt": (Op.FOrdLessThan, Op.SLessThan, Op.ULessThan),
    "le": (Op.FOrdLessThanEqual, Op.SLessThanEqual, Op.ULessThanEqual),
    "gt": (Op.FOrdGreaterThan, Op.SGreaterThan, Op.UGreaterThan),
    "ge": (Op.FOrdGreaterThanEqual, Op.SGreaterThanEqual, Op.UGreaterThanEqual),
}
_LOGICAL = {
    "and": Op.LogicalAnd, "min": Op.LogicalAnd, "or": Op.LogicalOr, "max": Op.LogicalOr,
    "xor": Op.LogicalNotEqual, "not": Op.LogicalNot,
}  # fmt: skip
_INTEGER = {
    "add": Op.IAdd, "sub": Op.ISub, "mul": Op.IMul, "neg": Op.SNegate, "and": Op.BitwiseAnd,
    "or": Op.BitwiseOr, "xor": Op.BitwiseXor, "not": Op.Not,
}  # fmt: skip
_EXTREMES = {"min": (Standard.UMin, Standard.SMin), "max": (Standard.UMax, Standard.SMax)}
_FLOAT = {"add": Op.FAdd, "sub": Op.FSub, "mul": Op.FMul, "div": Op.FDiv, "neg": Op.FNegate}
_FLOAT_STANDARD = {
    "abs": Standard.FAbs, "sqrt": Standard.Sqrt, "floor": Standard.Floor, "ceil": Standard.Ceil,
    "trunc": Standard.Trunc, "round": Standard.RoundEven, "fma": Standard.Fma,
    "fmuladd": Standard.Fma,
}  # fmt: skip
_DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")


def _unexpanded(node: Apply) -> InternalError:
    types = ", ".join(operand.dtype for operand in node.operands)
    return InternalError(f"{node.operator}({types}) -> {node.dtype} reached the backend unexpanded")


class Operators:
    def __init__(self, builder: Builder):
        self.builder, self.module = builder, builder.module
        self.let, self.constant = builder.let, builder.module.constant
        self._tables: dict[Id, Id] = {}

    def emit(self, node: Apply, operands: Sequence[Id]) -> Id:
        """One lane of a lane-wise operator."""
        operator, dtype, source = node.operator, node.dtype.scalar, node.operands[0].dtype.scalar
        if operator == "select":
            return self.let(Op.Select, dtype, *operands)
        if operator == "reinterpret":
            return self.reinterpret(source, operands[0], dtype)
        if operator == "lookup":
            entries = [self.constant(dtype, x.value) for x in node.operands if isinstance(x, Const)]
            return self._lookup(source, operands[0], dtype, entries[1 - len(node.operands) :])
        if any(each.is_float and not is_real(each) for each in (source, dtype)):
            raise _unexpanded(node)
        if operator == "cast":
            return self.cast(source, operands[0], dtype)
        if operator in COMPARISONS:
            return self.compare(operator, source, *operands)
        if source.is_float:
            return self._float(node, source, operands)
        if dtype.is_bool and operator in _LOGICAL:
            return self.let(_LOGICAL[operator], BOOL, *operands)
        return self._integer(node, dtype, operands)

    def reinterpret(self, source: DType, value: Id, dtype: DType) -> Id:
        if self.module.type_of(source) == self.module.type_of(dtype):
            return value
        if source.is_bool or dtype.is_bool:
            return self.cast(source, value, dtype)
        return self.let(Op.Bitcast, dtype, value)

    def compare(self, operator: str, dtype: DType, left: Id, right: Id) -> Id:
        if dtype.is_bool:
            left, right = (self.cast(BOOL, each, UINT32) for each in (left, right))
        kind = 0 if dtype.is_float else 1 if dtype.is_signed else 2
        result = self.let(_COMPARISONS[operator][kind], BOOL, left, right)
        return self._exact(result) if dtype.is_float else result

    def _compare_with(self, operator: str, dtype: DType, value: Id, number: float) -> Id:
        return self.compare(operator, dtype, value, self.constant(dtype, number))

    def _exact(self, result: Id) -> Id:
        """Forbid the driver to fuse, reorder or simplify the instruction."""
        self.module.decorate(result, Decoration.NoContraction)
        return result

    def _lookup(self, source: DType, position: Id, dtype: DType, entries: Sequence[Id]) -> Id:
        builder, module = self.builder, self.module
        type_ = module.array(dtype, module.word(len(entries)))
        table = module.declare_constant(Op.ConstantComposite, type_, *entries)
        if table not in self._tables:
            self._tables[table] = builder.variable(StorageClass.Private, type_, table)
        # A value that is thrown away later may be anything, and must still read inside the table.
        position, last = self.cast(source, position, UINT32), module.word(len(entries) - 1)
        position = builder.standard(Standard.UMin, UINT32, position, last)
        entry = builder.element(StorageClass.Private, dtype, self._tables[table], position)
        return self.let(Op.Load, dtype, entry)

    def _float(self, node: Apply, dtype: DType, operands: Sequence[Id]) -> Id:
        builder, operator, first = self.builder, node.operator, operands[0]
        if operator in _FLOAT:
            return self._exact(self.let(_FLOAT[operator], dtype, *operands))
        if operator in _FLOAT_STANDARD:
            return self._exact(builder.standard(_FLOAT_STANDARD[operator], dtype, *operands))
        match operator:
            case "isnan" | "isinf":
                return self.let(Op.IsNan if operator == "isnan" else Op.IsInf, BOOL, first)
            case "isfinite":
                magnitude = builder.standard(Standard.FAbs, dtype, first)
                return self._compare_with("lt", dtype, magnitude, float("inf"))
            case "min" | "max":
                # FMin and FMax may drop a NaN.
                better = self.compare("gt" if operator == "max" else "lt", dtype, *operands[::-1])
                better = self.let(Op.LogicalOr, BOOL, better, self.let(Op.IsNan, BOOL, operands[1]))
                return builder.select(better, dtype, operands[1], first)
            case "copysign":
                return self._with_sign(dtype, *operands)
        raise _unexpanded(node)

    def _with_sign(self, dtype: DType, value: Id, model: Id) -> Id:
        builder, word = self.builder, self.module.word
        *low, high = builder.split(dtype, value)
        high = self.let(Op.BitwiseAnd, UINT32, high, word((1 << 31) - 1))
        sign = self.let(Op.BitwiseAnd, UINT32, builder.split(dtype, model)[-1], word(1 << 31))
        return builder.join(dtype, [*low, self.let(Op.BitwiseOr, UINT32, high, sign)])

    def extreme(self, operator: str, dtype: DType, first: Id, second: Id) -> Id:
        return self.builder.standard(_EXTREMES[operator][dtype.is_signed], dtype, first, second)

    def _integer(self, node: Apply, dtype: DType, operands: Sequence[Id]) -> Id:
        operator, first, last = node.operator, operands[0], node.operands[-1]
        known = int(last) if isinstance(last, Const) else None
        if operator in _INTEGER:
            return self.let(_INTEGER[operator], dtype, *operands)
        if operator in _EXTREMES:
            return self.extreme(operator, dtype, *operands)
        if operator in _DIVISIONS:
            if known is not None and known > 0:
                return self._divide_by_constant(operator, dtype, first, known)
            return self._divide(operator, dtype, *operands)
        match operator:
            case "abs":
                return self._magnitude(dtype, first)
            case "shl" | "shr":
                return self._shift(operator, dtype, first, operands[1], known)
            case "popcount" | "clz":
                return self.cast(UINT32, self._count_bits(operator, dtype, first), dtype)
        raise _unexpanded(node)

    def _magnitude(self, dtype: DType, value: Id) -> Id:
        return self.builder.standard(Standard.SAbs, dtype, value) if dtype.is_signed else value

    def _count_bits(self, operator: str, dtype: DType, value: Id) -> Id:
        """Vulkan counts only in 32 bits."""
        builder, word = self.builder, self.module.word
        words = builder.split(dtype, value)
        if operator == "popcount":
            counts = [self.let(Op.BitCount, UINT32, each) for each in words]
            return self.let(Op.IAdd, UINT32, *counts) if len(counts) == 2 else counts[0]
        highest = builder.standard(Standard.FindUMsb, UINT32, words[0])  # -1 for zero
        if len(words) == 2:
            upper = builder.standard(Standard.FindUMsb, UINT32, words[1])
            upper = self.let(Op.IAdd, UINT32, upper, word(32))
            highest = builder.select(self.cast(UINT32, words[1], BOOL), UINT32, upper, highest)
        return self.let(Op.ISub, UINT32, word(dtype.bits - 1), highest)

    def _shift(self, operator: str, dtype: DType, value: Id, count: Id, known: int | None) -> Id:
        right = Op.ShiftRightArithmetic if dtype.is_signed else Op.ShiftRightLogical
        opcode = Op.ShiftLeftLogical if operator == "shl" else right
        if known in range(dtype.bits):
            return self.let(opcode, dtype, value, count)
        greatest = self.constant(dtype, dtype.bits - 1)
        limited = self.builder.standard(Standard.UMin, dtype, count, greatest)
        shifted = self.let(opcode, dtype, value, limited)
        if opcode is Op.ShiftRightArithmetic:
            return shifted
        inside = self.let(Op.ULessThanEqual, BOOL, count, greatest)
        return self.builder.select(inside, dtype, shifted, self.constant(dtype, 0))

    def _sign(self, dtype: DType, value: Id) -> Id:
        """All ones if the value is negative, and otherwise zero."""
        return self.let(Op.ShiftRightArithmetic, dtype, value, self.module.word(dtype.bits - 1))

    def _remainder(self, dtype: DType, value: Id, quotient: Id, divisor: Id) -> Id:
        return self.let(Op.ISub, dtype, value, self.let(Op.IMul, dtype, quotient, divisor))

    def _divide_by_constant(self, operator: str, dtype: DType, value: Id, divisor: int) -> Id:
        by, wants_quotient = self.constant(dtype, divisor), operator.endswith("div")
        if dtype.is_signed and operator.startswith("trunc"):
            return self._divide(operator, dtype, value, by)
        if divisor.bit_count() == 1:
            if not wants_quotient:
                return self.let(Op.BitwiseAnd, dtype, value, self.constant(dtype, divisor - 1))
            places = divisor.bit_length() - 1
            return self._shift("shr", dtype, value, self.module.word(places), places)
        if dtype.is_signed:  # for a negative x, x // d is ~(~x // d)
            sign = self._sign(dtype, value)
            quotient = self.let(Op.UDiv, dtype, self.let(Op.BitwiseXor, dtype, value, sign), by)
            quotient = self.let(Op.BitwiseXor, dtype, quotient, sign)
        else:
            quotient = self.let(Op.UDiv, dtype, value, by)
        return quotient if wants_quotient else self._remainder(dtype, value, quotient, by)

    def _divide(self, operator: str, dtype: DType, value: Id, divisor: Id) -> Id:
        """On magnitudes, because Vulkan does not define the remainders of negative numbers."""
        builder, let, zero = self.builder, self.let, self.constant(dtype, 0)
        safe = self.extreme(
            "max", unsigned(dtype.bits), self._magnitude(dtype, divisor), self.constant(dtype, 1)
        )
        result = let(Op.UDiv, dtype, self._magnitude(dtype, value), safe)
        if dtype.is_signed:
            sign = self._sign(dtype, let(Op.BitwiseXor, dtype, value, divisor))
            result = let(Op.ISub, dtype, let(Op.BitwiseXor, dtype, result, sign), sign)
            if operator.startswith("floor"):
                is_exact = let(Op.IEqual, BOOL, let(Op.IMul, dtype, result, divisor), value)
                result = let(Op.IAdd, dtype, result, builder.select(is_exact, dtype, zero, sign))
        if operator.endswith("mod"):
            result = self._remainder(dtype, value, result, divisor)
        return builder.select(let(Op.IEqual, BOOL, divisor, zero), dtype, zero, result)

    def cast(self, source: DType, value: Id, dtype: DType) -> Id:
        if source is dtype:
            return value
        if dtype.is_bool:
            return self._compare_with("ne", source, value, 0)
        if source.is_bool:
            return self.builder.select(value, dtype, *(self.constant(dtype, x) for x in (1, 0)))
        if source.is_float and not dtype.is_float:
            return self._saturate(source, value, dtype)
        if dtype.is_float:
            from_integer = Op.ConvertSToF if source.is_signed else Op.ConvertUToF
            return self.let(Op.FConvert if source.is_float else from_integer, dtype, value)
        if source.is_signed and (source.bits, dtype.bits) == (32, 64):
            # Mesa 22 miscompiles the comparison of this SConvert with a constant.
            return self.builder.join(dtype, [value, self._sign(source, value)])
        if dtype.bits != source.bits:
            return self.let(Op.SConvert if source.is_signed else Op.UConvert, dtype, value)
        if dtype is not INDEX:
            return value
        if source.is_signed:
            value = self.extreme("max", source, value, self.constant(source, -INDEX_LIMIT))
        return self.extreme("min", source, value, self.constant(source, INDEX_LIMIT))

    def _saturate(self, source: DType, value: Id, dtype: DType) -> Id:
        select, (least, greatest) = self.builder.select, dtype.limits
        too_small = self._compare_with("lt", source, value, float(least))
        too_large = self._compare_with("ge", source, value, float(greatest + 1))
        outside = self.let(Op.LogicalOr, BOOL, too_small, too_large)
        outside = self.let(Op.LogicalOr, BOOL, outside, self.let(Op.IsNan, BOOL, value))
        inside = select(outside, source, self.constant(source, 0), value)
        result = self.let(Op.ConvertFToS if dtype.is_signed else Op.ConvertFToU, dtype, inside)
        result = select(too_small, dtype, self.constant(dtype, least), result)
        return select(too_large, dtype, self.constant(dtype, greatest), result)
