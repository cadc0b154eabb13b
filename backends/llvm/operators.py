"""Operators as LLVM instructions, with the total semantics of `ir.semantics`.

No operand makes one trap or give poison, and none becomes a library call, except a float64 `fma`
on a machine that has no such instruction.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.dtype import BOOL, FLOAT16, FLOAT32, FLOAT64, INDEX, INT32, DType, as_dtype
from ...ir.errors import InternalError
from ...ir.expr import Apply, Shuffle
from ...ir.semantics import COMPARISONS, INDEX_LIMIT, PREDICATES
from ...ir.target import Target
from .lanes import constant_of
from .text import UNLIKELY, Builder, literal, suffix, value_type, vector_literal, vector_type

_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_INTRINSICS = {
    "abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc",
    "round": "roundeven", "copysign": "copysign", "fma": "fma", "fmuladd": "fmuladd",
}  # fmt: skip
_DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")
_LONGEST_SELECT_CHAIN = 4


def _is_narrow_float(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits == 16


def _unexpanded(node: Apply) -> InternalError:
    types = ", ".join(operand.dtype for operand in node.operands)
    return InternalError(f"{node.operator}({types}) -> {node.dtype} reached the backend unexpanded")


class Operators:
    def __init__(self, builder: Builder, target: Target):
        self.builder = builder
        self.target = target
        self.may_branch = False  # a branch would keep LLVM from vectorizing a scalar loop

    def emit(self, node: Apply, operands: Sequence[str]) -> str:
        operator, dtype = node.operator, node.dtype
        source = node.operands[0].dtype
        if (moved := self._move(node, operands)) is not None:
            return moved
        if operator == "cast":
            return self._cast(node, operands[0])
        if operator == "cast_to_nearest":
            return self._saturate(source, operands[0], dtype, rounds=True)
        if _is_narrow_float(source):
            raise _unexpanded(node)
        if operator in COMPARISONS:
            return self.compare(operator, source, *operands)
        if operator in PREDICATES:
            return self._classify(operator, source, operands[0])
        return self._float(node, operands) if dtype.is_float else self._integer(node, operands)

    def _binary(self, instruction: str, dtype: DType, left: str, right: str) -> str:
        return self.builder.let(f"{instruction} {value_type(dtype)} {left}, {right}")

    def _convert(self, instruction: str, source: DType, value: str, dtype: DType) -> str:
        return self.builder.let(
            f"{instruction} {value_type(source)} {value} to {value_type(dtype)}"
        )

    def compare(self, operator: str, dtype: DType, left: str, right: str) -> str:
        if dtype.is_float:
            return self._binary(
                "fcmp une" if operator == "ne" else f"fcmp o{operator}", dtype, left, right
            )
        sign = "" if operator in ("eq", "ne") else "s" if dtype.is_signed else "u"
        return self._binary(f"icmp {sign}{operator}", dtype, left, right)

    def _classify(self, operator: str, dtype: DType, value: str) -> str:
        if operator == "isnan":
            return self._binary("fcmp uno", dtype, value, value)
        magnitude = self.builder.intrinsic("fabs", dtype, value)
        test = "eq" if operator == "isinf" else "lt"
        return self.compare(test, dtype, magnitude, literal(dtype, float("inf")))

    def _move(self, node: Apply, operands: Sequence[str]) -> str | None:
        """The operators that only pick or rearrange lanes."""
        builder, dtype, source = self.builder, node.dtype, node.operands[0].dtype
        match node.operator:
            case "broadcast":
                return builder.broadcast(dtype, operands[0])
            case "vector":
                return builder.gather_lanes(dtype, operands)
            case "extract":
                return builder.lane(source, operands[0], constant_of(node.operands[1]))
            case "select":
                sides = (f"{value_type(dtype)} {side}" for side in operands[1:])
                return builder.let(f"select {value_type(source)} {operands[0]}, {', '.join(sides)}")
            case "ramp":
                return self._ramp(node, *operands)
            case "reinterpret":
                return self._reinterpret(source, operands[0], dtype)
            case "lookup":
                return self._lookup(node, operands[0])
            case "any_lane" | "max_lane" | "min_lane":
                if source.lanes == 1:
                    return operands[0]
                sign = "s" if source.is_signed else "u"
                kind = "or" if node.operator == "any_lane" else sign + node.operator[:3]
                name = f"llvm.vector.reduce.{kind}.{suffix(source)}"
                return builder.call(value_type(dtype), name, (value_type(source), operands[0]))
        return None

    def shuffle(self, node: Shuffle, sources: Sequence[str]) -> str:
        dtype, picks, width = node.dtype, node.picks, node.operands[0].dtype.lanes
        if width == 1:
            return self.builder.gather_lanes(dtype, [sources[pick] for pick in picks])
        is_rotation = len(sources) == 2 and picks == tuple(range(picks[0], picks[0] + width))
        if is_rotation and dtype.is_float and dtype.bits > 16 and width * dtype.itemsize == 64:
            return self._rotate(dtype, sources, picks)
        return self.builder.joined(value_type(dtype.scalar), width, sources, picks)

    def _rotate(self, dtype: DType, pair: Sequence[str], picks: Sequence[int]) -> str:
        """A register of floats from where two meet.

        LLVM has an instruction with no table of lanes for that, but uses it only on integers. A
        fence of another type keeps it from seeing that they are floats.
        """
        integers = as_dtype(f"int{dtype.bits}").with_lanes(dtype.lanes)
        other = FLOAT32 if dtype.bits == 64 else FLOAT64
        other = other.with_lanes(dtype.lanes * dtype.bits // other.bits)
        hidden = []
        for value in pair:
            value = self._convert("bitcast", dtype, value, other)
            value = self.builder.intrinsic("arithmetic.fence", other, value)
            hidden.append(self._convert("bitcast", other, value, integers))
        result = self.builder.joined(value_type(integers.scalar), dtype.lanes, hidden, picks)
        return self._convert("bitcast", integers, result, dtype)

    def _reinterpret(self, source: DType, value: str, dtype: DType) -> str:
        if value_type(source) == value_type(dtype):
            return value
        instruction = "inttoptr" if dtype.kind == "handle" else "bitcast"
        instruction = "ptrtoint" if source.kind == "handle" else instruction
        return self._convert(instruction, source, value, dtype)

    def _ramp(self, node: Apply, base: str, stride: str) -> str:
        builder, dtype = self.builder, node.dtype
        if _is_narrow_float(dtype):
            raise _unexpanded(node)
        prefix, step = "f" * dtype.is_float, constant_of(node.operands[1])
        if step is None or dtype.is_float:
            steps = vector_literal(dtype, range(dtype.lanes))
            steps = self._binary(f"{prefix}mul", dtype, builder.broadcast(dtype, stride), steps)
        else:
            steps = vector_literal(dtype, [step * lane for lane in range(dtype.lanes)])
        return self._binary(f"{prefix}add", dtype, builder.broadcast(dtype, base), steps)

    def _lookup(self, node: Apply, position: str) -> str:
        builder, dtype, source = self.builder, node.dtype, node.operands[0].dtype
        entries = [constant_of(entry) for entry in node.operands[1:]]
        if len(entries) <= _LONGEST_SELECT_CHAIN or dtype.is_bool:
            result = literal(dtype, entries[0])
            for number, entry in enumerate(entries[1:], 1):
                here = self.compare("eq", source, position, literal(source, number))
                result = builder.select(here, dtype, literal(dtype, entry), result)
            return result
        element, type_ = value_type(dtype.scalar), value_type(dtype)
        listed = ", ".join(f"{element} {literal(dtype.scalar, entry)}" for entry in entries)
        table = builder.module.constant(f"[{len(entries)} x {element}] [{listed}]")
        # A lane that is thrown away later may hold anything, and must still read inside the table.
        position = builder.let(f"freeze {value_type(source)} {position}")
        last = min(len(entries) - 1, source.limits[1])
        position = builder.intrinsic("umin", source, position, literal(source, last))
        wide = INDEX.with_lanes(dtype.lanes)
        position = position if source.bits == 64 else self._convert("zext", source, position, wide)
        address = builder.let(
            f"getelementptr {element}, ptr {table}, {value_type(wide)} {position}"
        )
        if dtype.lanes == 1:
            return builder.let(f"load {type_}, ptr {address}")
        return builder.call(
            type_,
            f"llvm.masked.gather.{suffix(dtype)}.v{dtype.lanes}p0",
            (f"<{dtype.lanes} x ptr> align {dtype.itemsize}", address),
            (vector_type("i1", dtype.lanes), "splat (i1 true)"),
            (type_, "poison"),
        )

    def _float(self, node: Apply, operands: Sequence[str]) -> str:
        operator, dtype = node.operator, node.dtype
        if operator in _FLOAT_INSTRUCTIONS:
            return self._binary(_FLOAT_INSTRUCTIONS[operator], dtype, *operands)
        if operator in _FLOAT_INTRINSICS:
            return self.builder.intrinsic(_FLOAT_INTRINSICS[operator], dtype, *operands)
        if operator == "neg":
            return self.builder.let(f"fneg {value_type(dtype)} {operands[0]}")
        if operator == "ldexp" and self.target.has_feature("avx512f"):
            return self._on_avx512_registers("mask.scalef", dtype, *operands)
        if operator in ("min", "max"):
            return self._float_extreme(node, *operands)
        raise _unexpanded(node)

    def _on_avx512_registers(self, stem: str, dtype: DType, first: str, second: str) -> str:
        """An instruction on two vectors of floats, which LLVM will not rewrite."""
        part = dtype.with_lanes(self.target.lanes(dtype))
        type_, name = (
            value_type(part),
            f"llvm.x86.avx512.{stem}.p{'s' if dtype.bits == 32 else 'd'}.512",
        )
        masking = [(type_, "zeroinitializer"), (f"i{part.lanes}", "-1")] * stem.startswith("mask")

        def emit(*pair: str) -> str:
            # The last argument asks for the usual rounding.
            return self.builder.call(
                type_, name, *((type_, x) for x in pair), *masking, ("i32", "4")
            )

        element = value_type(dtype.scalar)
        return self.builder.by_parts(dtype, part.lanes, emit, (element, first), (element, second))

    def _float_extreme(self, node: Apply, first: str, second: str) -> str:
        builder, dtype = self.builder, node.dtype
        if self.target.architecture == "aarch64":
            return builder.intrinsic(f"{node.operator}imum", dtype, first, second)
        # One x86 instruction does this compare and select, which keeps a NaN in `first`. So only
        # `second` needs a test, and in a reduction that test is off the chain of dependences.
        known = [each is not None and each == each for each in map(constant_of, node.operands)]
        if known[0]:
            first, second = second, first
        if (
            not any(known)
            and dtype.lanes * dtype.itemsize % 64 == 0
            and self.target.has_feature("avx512f")
        ):
            # LLVM would merge the two selects, and lose that instruction.
            result = self._on_avx512_registers(node.operator, dtype, second, first)
        else:
            better = self.compare("gt" if node.operator == "max" else "lt", dtype, second, first)
            result = builder.select(better, dtype, second, first)
        if any(known):
            return result
        undefined = self._classify("isnan", dtype, second)
        if dtype.lanes == 1 or self.target.has_feature("avx512f"):
            return builder.select(undefined, dtype, second, result)
        # All ones is a NaN, and `or` is cheaper than a blend.
        bits = as_dtype(f"int{dtype.bits}").with_lanes(dtype.lanes)
        ones = self._convert("sext", BOOL.with_lanes(dtype.lanes), undefined, bits)
        merged = self._binary("or", bits, self._convert("bitcast", dtype, result, bits), ones)
        return self._convert("bitcast", bits, merged, dtype)

    def _integer(self, node: Apply, operands: Sequence[str]) -> str:
        builder, operator, dtype = self.builder, node.operator, node.dtype
        exact = " nsw" if dtype.scalar is INDEX else ""
        match operator:
            case "add" | "sub" | "mul":
                return self._binary(operator + exact, dtype, *operands)
            case "and" | "or" | "xor":
                return self._binary(operator, dtype, *operands)
            case "neg":
                return self._binary(f"sub{exact}", dtype, "zeroinitializer", operands[0])
            case "not":
                return self._binary("xor", dtype, operands[0], literal(dtype, -1))
            case "min" | "max":
                sign = "s" if dtype.is_signed else "u"
                return builder.intrinsic(sign + operator, dtype, *operands)
            case "abs" if not dtype.is_signed:
                return operands[0]
            case "abs" | "clz":
                name = "abs" if operator == "abs" else "ctlz"
                return builder.intrinsic(name, dtype, operands[0], flag=True)
            case "popcount":
                return builder.intrinsic("ctpop", dtype, operands[0])
            case "shl" | "shr":
                return self._shift(node, *operands)
        if operator not in _DIVISIONS:
            raise _unexpanded(node)
        divisor = constant_of(node.operands[1])
        if divisor is not None and divisor > 0:
            return self._divide_by_constant(operator, dtype, operands[0], divisor)
        return self._divide(operator, dtype, *operands)

    def _shift(self, node: Apply, value: str, count: str) -> str:
        dtype = node.dtype
        instruction = "shl" if node.operator == "shl" else "ashr" if dtype.is_signed else "lshr"
        if constant_of(node.operands[1]) in range(dtype.bits):
            return self._binary(instruction, dtype, value, count)
        greatest = literal(dtype, dtype.bits - 1)
        if instruction == "ashr":
            count = self.builder.intrinsic("umin", dtype, count, greatest)
            return self._binary(instruction, dtype, value, count)
        inside = self._binary("icmp ule", dtype, count, greatest)
        shifted = self._binary(instruction, dtype, value, count)
        return self.builder.select(inside, dtype, shifted, "zeroinitializer")

    def _divide_by_constant(self, operator: str, dtype: DType, value: str, divisor: int) -> str:
        quotient, by = operator.endswith("div"), literal(dtype, divisor)
        if not dtype.is_signed or operator.startswith("trunc"):
            instruction = ("s" if dtype.is_signed else "u") + ("div" if quotient else "rem")
            return self._binary(instruction, dtype, value, by)
        if divisor.bit_count() == 1:
            if quotient:
                return self._binary("ashr", dtype, value, literal(dtype, divisor.bit_length() - 1))
            return self._binary("and", dtype, value, literal(dtype, divisor - 1))
        # For a negative x, x // d is ~(~x // d). LLVM drops the sign where it knows x >= 0.
        sign = self._binary("ashr", dtype, value, literal(dtype, dtype.bits - 1))
        result = self._binary("udiv", dtype, self._binary("xor", dtype, value, sign), by)
        result = self._binary("xor", dtype, result, sign)
        if quotient:
            return result
        return self._binary("sub", dtype, value, self._binary("mul", dtype, result, by))

    def _divide(self, operator: str, dtype: DType, value: str, divisor: str) -> str:
        builder, truth, zero = self.builder, BOOL.with_lanes(dtype.lanes), "zeroinitializer"
        # Frozen, so that an unwritten lane has the same value in the test and in the division.
        divisor = builder.let(f"freeze {value_type(dtype)} {divisor}")
        special = self.compare("eq", dtype, divisor, zero)
        if dtype.is_signed:
            minus_one = self.compare("eq", dtype, divisor, literal(dtype, -1))
            special = self._binary("or", truth, special, minus_one)
        safe = builder.select(special, dtype, literal(dtype, 1), divisor)
        quotient = self._truncated_quotient(dtype, value, safe)
        remainder = self._binary("sub", dtype, value, self._binary("mul", dtype, quotient, safe))
        if dtype.is_signed and operator.startswith("floor"):
            signs = self._binary("xor", dtype, remainder, safe)
            differ = self.compare("lt", dtype, signs, zero)
            below = self._binary("and", truth, differ, self.compare("ne", dtype, remainder, zero))
            step = self._convert("sext", truth, below, dtype)
            quotient = self._binary("add", dtype, quotient, step)
            remainder = self._binary(
                "add", dtype, remainder, self._binary("and", dtype, safe, step)
            )
        if operator.endswith("mod"):
            return remainder
        # x // 0 is x * 0, and x // -1 is x * -1.
        return builder.select(special, dtype, self._binary("mul", dtype, value, divisor), quotient)

    def _truncated_quotient(self, dtype: DType, value: str, divisor: str) -> str:
        sign = "s" if dtype.is_signed else "u"
        if dtype.lanes == 1 or dtype.bits == 64:
            return self._binary(f"{sign}div", dtype, value, divisor)
        # No CPU divides integer vectors. A float with room to spare truncates to the same value.
        real = (FLOAT64 if dtype.bits == 32 else FLOAT32).with_lanes(dtype.lanes)
        operands = [self._convert(f"{sign}itofp", dtype, each, real) for each in (value, divisor)]
        return self._convert(f"fpto{sign}i", real, self._binary("fdiv", real, *operands), dtype)

    def _cast(self, node: Apply, value: str) -> str:
        source, dtype = node.operands[0].dtype, node.dtype
        if source is dtype:
            return value
        if dtype.scalar is INDEX and node.reads_memory:
            # An unwanted element may be uninitialised. Its bounds test and its address must agree.
            value = self.builder.let(f"freeze {value_type(source)} {value}")
        if _is_narrow_float(source) or _is_narrow_float(dtype):
            return self._cast_half(node, value)
        if dtype.is_bool:
            return self.compare("ne", source, value, "zeroinitializer")
        if source.is_float and dtype.is_float:
            instruction = "fpext" if dtype.bits > source.bits else "fptrunc"
        elif source.is_float:
            is_direct = (
                self.may_branch and dtype.lanes == 1 and dtype.is_signed and dtype.bits >= 32
            )
            if is_direct and self.target.architecture == "x86_64":
                return self._saturate_rarely(source, value, dtype)
            return self._saturate(source, value, dtype)
        elif dtype.is_float:
            instruction = "sitofp" if source.is_signed else "uitofp"
        elif dtype.bits != source.bits:
            widen = "sext" if source.is_signed else "zext"
            instruction = widen if dtype.bits > source.bits else "trunc"
        elif dtype.scalar is INDEX:
            if source.is_signed:
                value = self.builder.intrinsic("smax", dtype, value, literal(dtype, -INDEX_LIMIT))
            clamp = "smin" if source.is_signed else "umin"
            return self.builder.intrinsic(clamp, dtype, value, literal(dtype, INDEX_LIMIT))
        else:
            return value
        return self._convert(instruction, source, value, dtype)

    def _cast_half(self, node: Apply, value: str) -> str:
        source, dtype, let = node.operands[0].dtype, node.dtype, self.builder.let
        native = {source.scalar, dtype.scalar} == {FLOAT16, FLOAT32}
        if not (native and self.target.has_float16_conversion):
            raise _unexpanded(node)
        half, before, after = vector_type("half", dtype.lanes), *map(value_type, (source, dtype))
        if dtype.bits == 32:
            return let(f"fpext {half} {let(f'bitcast {before} {value} to {half}')} to {after}")
        return let(f"bitcast {half} {let(f'fptrunc {before} {value} to {half}')} to {after}")

    def _saturate_rarely(self, source: DType, value: str, dtype: DType) -> str:
        """x86's conversion gives the least integer for whatever is out of range."""
        builder, vector = self.builder, source.with_lanes(16 // source.itemsize)
        stem = "sse.cvttss2si" if source.bits == 32 else "sse2.cvttsd2si"
        packed = builder.gather_lanes(vector, [value, *["poison"] * (vector.lanes - 1)])
        name = f"llvm.x86.{stem}{'64' * (dtype.bits == 64)}"
        direct = builder.call(value_type(dtype), name, (value_type(vector), packed))
        # An uninitialised value may come this way, and a branch on one is undefined.
        direct = builder.let(f"freeze {value_type(dtype)} {direct}")
        is_outside = self.compare("eq", dtype, direct, literal(dtype, dtype.limits[0]))
        sides = lambda: self._saturate(source, value, dtype), lambda: direct
        return builder.choose(is_outside, *sides, value_type(dtype), UNLIKELY)

    def _saturate(self, source: DType, value: str, dtype: DType, rounds: bool = False) -> str:
        builder, instruction = self.builder, "fptosi" if dtype.is_signed else "fptoui"
        if self.target.architecture == "aarch64":
            name = f"llvm.{instruction}.sat.{suffix(dtype)}.{suffix(source)}"
            return builder.call(value_type(dtype), name, (value_type(source), value))
        # On x86, LLVM takes the vectors of that intrinsic apart lane by lane.
        least, greatest = dtype.limits
        floor = literal(source, float(least))
        inside = builder.select(self.compare("gt", source, value, floor), source, value, floor)
        if dtype.is_signed:
            undefined = self._classify("isnan", source, value)
            inside = builder.select(undefined, source, "zeroinitializer", inside)
        if dtype.bits < source.bits:
            ceiling = literal(source, float(greatest))
            below = self.compare("lt", source, inside, ceiling)
            inside = builder.select(below, source, inside, ceiling)
            if not rounds:
                return self._convert(instruction, source, inside, dtype)
            wide = INT32.with_lanes(dtype.lanes)
            name = f"llvm.lrint.{suffix(wide)}.{suffix(source)}"
            nearest = builder.call(value_type(wide), name, (value_type(source), inside))
            return self._convert("trunc", wide, nearest, dtype)
        too_large = self.compare("ge", source, value, literal(source, float(greatest + 1)))
        converted = self._convert(instruction, source, inside, dtype)
        return builder.select(too_large, dtype, literal(dtype, greatest), converted)
