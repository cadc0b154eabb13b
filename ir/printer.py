"""Expressions and loop IR as short, Python-like text, in time linear in the graph."""

from __future__ import annotations

import keyword
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from .buffer import Buffer
from .dtype import FLOAT64, INDEX, INT32, INT64
from .expr import (
    TRUE,
    ZERO,
    Address,
    Apply,
    Call,
    Checked,
    Const,
    Expr,
    Let,
    Load,
    Reduce,
    Shuffle,
    TensorLoad,
    Text,
    Var,
    operator_of,
)
from .stated import Stated
from .statement import (
    HARDWARE_KINDS,
    NOTHING,
    Assert,
    Bind,
    Block,
    Evaluate,
    For,
    Function,
    If,
    Invoke,
    Prefetch,
    Statement,
    Store,
    While,
    called_functions,
)
from .traverse import post_order

__all__ = ["format_expression", "format_function", "format_statement"]

# Python's precedences, loosest first.
_CHOICE, _OR, _AND, _NOT, _COMPARE, _BIT_OR, _BIT_XOR, _BIT_AND, _SHIFT, _SUM = range(10)
_PRODUCT, _UNARY, _ATOM = range(10, 13)

_INFIX = {
    "add": ("+", _SUM), "sub": ("-", _SUM), "mul": ("*", _PRODUCT), "div": ("/", _PRODUCT),
    "floordiv": ("//", _PRODUCT), "floormod": ("%", _PRODUCT), "accumulate": ("+", _SUM),
    "shl": ("<<", _SHIFT), "shr": (">>", _SHIFT),
    "and": ("&", _BIT_AND), "or": ("|", _BIT_OR), "xor": ("^", _BIT_XOR),
    "eq": ("==", _COMPARE), "ne": ("!=", _COMPARE), "lt": ("<", _COMPARE),
    "le": ("<=", _COMPARE), "gt": (">", _COMPARE), "ge": (">=", _COMPARE),
}  # fmt: skip
_LOGICAL = {"and": ("and", _AND), "or": ("or", _OR)}
_LOOPS = {"serial": "range"} | {
    kind: "blocks" if kind.startswith("block") else "threads" for kind in HARDWARE_KINDS
}
_RESERVED = {"range", "parallel", "vectorized", "unrolled", "allocate", "prefetch", "min", "max"}

# A subexpression gets a name when its text is longer than this and is used twice...
_LONGEST_REPEATED = 48
# ...or longer than this, which keeps a long chain from being copied at every link.
_LONGEST_UNNAMED = 400

_Text = tuple[str, int]  # with the precedence of its outermost operator


class _Names:
    """Identifiers for objects. A name is free again once the scope that took it has ended."""

    def __init__(self) -> None:
        self._of: dict[object, str] = {}
        self._taken: set[str] = set()
        self._scopes: list[list[object]] = [[]]
        self._suffixes: dict[str, int] = {}

    def declare(self, owner: object, wanted: str, depth: int = -1) -> str:
        stem = re.sub(r"[^0-9A-Za-z_\u0391-\u03a1\u03a3-\u03a9\u03b1-\u03c9]+", "_", wanted) or "_"
        if stem[0].isdigit():
            stem = f"_{stem}"
        if keyword.iskeyword(stem) or stem in _RESERVED:
            stem += "_"
        name, suffix = stem, self._suffixes.get(stem, 0)
        while name in self._taken:
            suffix += 1
            name = f"{stem}_{suffix}"
            self._suffixes[stem] = suffix
        self._taken.add(name)
        self._of[owner] = name
        self._scopes[depth].append(owner)
        return name

    def variable(self, var: Var, declare: bool = False) -> str:
        if declare or var.serial not in self._of:
            name = self.declare(var.serial, var.name, -1 if declare else 0)
            if var.dtype.is_integer:
                self._of[var.index.serial] = name
        return self._of[var.serial]

    def array(self, owner: object, wanted: str) -> str:
        return self._of.get((id(owner),)) or self.declare((id(owner),), wanted, 0)

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._scopes.append([])
        yield
        for owner in self._scopes.pop():
            self._taken.discard(self._of.pop(owner, ""))
            self._suffixes.clear()


def _constant(node: Const) -> _Text:
    value = node.value
    if node.dtype.is_float and math.isfinite(value) and node.dtype is not FLOAT64:
        # The shortest digits that give this value back at its own precision.
        value = float(str(np.float16(value) if node.dtype == "float16" else np.float32(value)))
    text = repr(value)
    return text, _UNARY if text[0] == "-" else _ATOM


def _at_least(operand: _Text, precedence: int) -> str:
    return operand[0] if operand[1] >= precedence else f"({operand[0]})"


def _listed(operands: Sequence[_Text]) -> str:
    return ", ".join(text for text, _ in operands)


def _tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _is_index_conversion(node: Expr) -> bool:
    if operator_of(node) != "cast":
        return False
    source, result = node.operands[0].dtype.scalar, node.dtype.scalar
    return (result is INDEX and source.is_integer) or (source is INDEX and result in (INT32, INT64))


def _applied(node: Apply, operands: Sequence[_Text]) -> _Text:
    operator, dtype = node.operator, node.dtype
    if operator in _INFIX:
        logical = dtype.is_bool and dtype.lanes == 1 and operator in _LOGICAL
        symbol, level = (_LOGICAL if logical else _INFIX)[operator]
        left, right = operands
        if operator == "add" and isinstance(node.operands[1], Const) and right[1] == _UNARY:
            symbol, right = "-", (right[0][1:], _ATOM)
        # Comparisons would chain, and only `and` and `or` may be regrouped.
        first = _at_least(left, level + (level == _COMPARE))
        return f"{first} {symbol} {_at_least(right, level + (not logical))}", level
    if operator == "not" and dtype.is_bool and dtype.lanes == 1:
        return f"not {_at_least(operands[0], _NOT)}", _NOT
    if operator in ("neg", "not"):
        return ("-" if operator == "neg" else "~") + _at_least(operands[0], _ATOM), _UNARY
    if operator == "if_then_else":
        condition, taken = (_at_least(operand, _OR) for operand in operands[:2])
        return f"{taken} if {condition} else {operands[2][0]}", _CHOICE
    if operator == "cast":
        return operands[0] if _is_index_conversion(node) else (f"{dtype}({operands[0][0]})", _ATOM)
    if operator == "extract":
        return f"{_at_least(operands[0], _ATOM)}[{operands[1][0]}]", _ATOM
    if operator == "lookup":
        return f"[{_listed(operands[1:])}][{operands[0][0]}]", _ATOM
    last = {"reinterpret": f", {dtype}", "broadcast": f", {dtype.lanes}"}
    last["ramp"] = last["broadcast"]
    return f"{operator}({_listed(operands)}{last.get(operator, '')})", _ATOM


class _Printer:
    def __init__(self, functions: _Names | None = None) -> None:
        self.names, self.functions = _Names(), functions or _Names()
        self.lines: list[str] = []
        self._temporaries = 0

    def expressions(self, roots: Sequence[Expr]) -> tuple[list[str], list[str]]:
        """The text of each root, and the assignments of the temporaries that they use."""
        order = post_order(roots)
        uses = Counter(id(operand) for node in order for operand in node.operands)
        uses.update(map(id, roots))
        root_ids = set(map(id, roots))
        texts: dict[int, _Text] = {}
        assignments = []
        for node in order:
            text = self._node(node, [texts[id(operand)] for operand in node.operands])
            shared = uses[id(node)] > 1
            if len(text[0]) > (_LONGEST_REPEATED if shared else _LONGEST_UNNAMED) and (
                node.operands and (shared or id(node) not in root_ids)
            ):
                name = self.names.declare(object(), f"t{self._temporaries}")
                self._temporaries += 1
                assignments.append(f"{name} = {text[0]}")
                text = name, _ATOM
            texts[id(node)] = text
        return [texts[id(root)][0] for root in roots], assignments

    def inline(self, expr: Expr) -> str:
        (text,), assignments = self.expressions([expr])
        return f"{text} where {'; '.join(assignments)}" if assignments else text

    def _element(self, buffer: Buffer, indices: Sequence[str], mask: str | None = None) -> str:
        inside = [*(indices or ["()"]), *([f"mask={mask}"] if mask else [])]
        return f"{self.names.array(buffer, buffer.name)}[{', '.join(inside)}]"

    def _node(self, node: Expr, operands: Sequence[_Text]) -> _Text:
        if isinstance(node, Apply):
            return _applied(node, operands)
        if isinstance(node, Const):
            return _constant(node)
        if isinstance(node, Stated):
            return operands[0]
        plain = [text for text, _ in operands]
        match node:
            case Var():
                text = self.names.variable(node)
            case Load():
                mask = None if node.mask is TRUE else plain[-1]
                text = self._element(node.buffer, plain[:-1], mask)
            case TensorLoad():
                name = self.names.array(node.tensor, node.tensor.name)
                text = f"{name}[{_listed(operands) or '()'}]"
            case Shuffle():
                text = f"shuffle({_listed(operands)}, {list(node.picks)})"
            case Checked():
                text = f"checked({_listed(operands)})"
            case Let():
                text = f"(let {self.names.variable(node.var)} = {plain[0]} in {plain[1]})"
            case Reduce():
                text = self._reduction(node, plain)
            case Call():
                text = f"call_{node.kind}({', '.join([repr(node.name), *plain])})"
            case Text():
                text = repr(node.value)
            case Address():
                shape = "" if node.shape is None else f", shape={_tuple(plain[1:])}"
                text = f"address({self._element(node.buffer, plain[:1])}{shape})"
            case _:
                text = f"{type(node).__name__}({_listed(operands)})"
        return text, _ATOM

    def _reduction(self, node: Reduce, operands: Sequence[str]) -> str:
        def several(items: Sequence[str]) -> str:
            return items[0] if len(items) == 1 else _tuple(items)

        count = len(node.source)
        axes = [self.names.variable(axis.var) for axis in node.axis]
        parts = [several(operands[:count]), f"axis={several(axes)}"]
        if node.condition is not TRUE:
            parts.append(f"where={operands[count]}")
        if node.init:
            parts.append(f"init={several(operands[count + 1 :])}")
        chosen = f"[{node.value_index}]" if count > 1 else ""
        return f"{node.combiner.name}({', '.join(parts)}){chosen}"

    def _texts(self, roots: Sequence[Expr], indent: str) -> list[str]:
        texts, assignments = self.expressions(roots)
        self.lines.extend(indent + assignment for assignment in assignments)
        return texts

    def suite(self, statement: Statement, indent: str) -> None:
        count = len(self.lines)
        with self.names.scope():
            self._statement(statement, indent)
        if len(self.lines) == count:
            self.lines.append(f"{indent}pass")

    def _statement(self, statement: Statement, indent: str) -> None:
        inner = indent + "    "
        match statement:
            case Block():
                for buffer in statement.buffers:
                    self._allocation(buffer, indent)
                for each in statement.statements:
                    self._statement(each, indent)
            case For():
                start, stop = self._texts(statement.expressions(), indent)
                bounds = stop if statement.start is ZERO else f"{start}, {stop}"
                with self.names.scope():
                    name = self.names.variable(statement.var, declare=True)
                    kind = _LOOPS.get(statement.kind, statement.kind)
                    self.lines.append(f"{indent}for {name} in {kind}({bounds}):")
                    self.suite(statement.body, inner)
            case While():
                self.lines.append(f"{indent}while {self.inline(statement.condition)}:")
                self.suite(statement.body, inner)
            case If():
                (condition,) = self._texts([statement.condition], indent)
                self.lines.append(f"{indent}if {condition}:")
                self.suite(statement.then, inner)
                while isinstance(statement.otherwise, If):
                    statement = statement.otherwise
                    self.lines.append(f"{indent}elif {self.inline(statement.condition)}:")
                    self.suite(statement.then, inner)
                if statement.otherwise is not NOTHING:
                    self.lines.append(f"{indent}else:")
                    self.suite(statement.otherwise, inner)
            case _:
                line = self._simple(statement, indent)
                self.lines.append(indent + line)

    def _allocation(self, buffer: Buffer, indent: str) -> None:
        texts = self._texts([*buffer.shape, *buffer.strides], indent)
        rank = len(buffer.shape)
        parts = [f"{buffer.dtype}[{', '.join(texts[:rank]) or '()'}]"]
        if buffer.strides:
            parts.append(f"strides={_tuple(texts[rank:])}")
        if buffer.scope != "global":
            parts.append(f"scope={buffer.scope!r}")
        name = self.names.declare((id(buffer),), buffer.name)
        self.lines.append(f"{indent}{name} = allocate({', '.join(parts)})")

    def _simple(self, statement: Statement, indent: str) -> str:
        if isinstance(statement, Store):
            return self._store(statement, indent)
        if isinstance(statement, Invoke):
            given = (
                self.names.array(x.buffer, x.buffer.name) if type(x) is Address else self.inline(x)
                for x in statement.arguments
            )
            called = statement.function
            return f"{self.functions.array(called, f'kernel_{called.name}')}({', '.join(given)})"
        texts = self._texts(statement.expressions(), indent)
        match statement:
            case Bind():
                return f"{self.names.variable(statement.var, declare=True)} = {texts[0]}"
            case Assert():
                # The remedy on the later lines of a message would drown the loops.
                return f"assert {texts[0]}, {statement.error}"
            case Prefetch():
                purpose = ", for_writing=True" if statement.for_writing else ""
                return f"prefetch({self._element(statement.buffer, texts)}{purpose})"
            case Evaluate():
                return texts[0]
        return f"{type(statement).__name__}({', '.join(texts)})"

    def _store(self, store: Store, indent: str) -> str:
        symbol, value = "=", store.value
        operator = operator_of(value)
        if operator in ("add", "accumulate", "sub", "mul"):
            old = value.operands[0]
            if old is Load(store.buffer, store.indices, store.mask):
                symbol, value = f"{_INFIX[operator][0]}=", value.operands[1]
        *indices, text, mask = self._texts([*store.indices, value, store.mask], indent)
        place = self._element(store.buffer, indices, None if store.mask is TRUE else mask)
        remark = "non-temporal" if store.non_temporal else store.remark
        return f"{place} {symbol} {text}" + (f"  # {remark}" if remark else "")

    def parameter(self, parameter: Buffer | Var) -> str:
        if isinstance(parameter, Var):
            return f"{self.names.variable(parameter)}: {parameter.dtype}"
        name = self.names.array(parameter, parameter.name)
        return f"{name}: {parameter.dtype}[{', '.join(map(self.inline, parameter.shape)) or '()'}]"


def format_expression(expr: Expr) -> str:
    """One line. Large shared parts are named in a closing `where` clause."""
    return _Printer().inline(expr)


def format_statement(statement: Statement) -> str:
    printer = _Printer()
    printer.suite(statement, "")
    return "\n".join(printer.lines)


def format_function(function: Function, with_called: bool = False) -> str:
    """`with_called` adds the functions that it calls, at any depth."""
    functions, names = [function], _Names()
    for each in functions if with_called else ():
        functions += (x for x in called_functions(each.body) if x not in functions)
    return "\n\n\n".join(_definition(each, names) for each in functions)


def _definition(function: Function, functions: _Names) -> str:
    printer = _Printer(functions)
    name = functions.array(function, "kernel_" * function.is_internal + function.name)
    # Scalars come first, so that their `index` twins in the shapes take their names.
    for parameter in function.parameters:
        if isinstance(parameter, Var):
            printer.names.variable(parameter)
    for parameter in function.parameters:
        if isinstance(parameter, Buffer):
            printer.names.array(parameter, parameter.name)
    parameters = [printer.parameter(parameter) for parameter in function.parameters]
    heading = f"def {name}({', '.join(parameters)}):"
    if len(heading) > 100:
        heading = "\n".join([f"def {name}(", *(f"    {each}," for each in parameters), "):"])
    printer.suite(function.body, "    ")
    return "\n".join([heading, *printer.lines])
