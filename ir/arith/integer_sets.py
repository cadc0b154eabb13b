"""Exact answers about linear conditions, from isl. This is the only module that imports it.

Conditions become the text of a set, in which every quotient, minimum and choice has a dimension
of its own, so the text grows with the graph and not with the tree. What isl cannot express (a
product of variables, a load) is left free, which can only add points: "empty" is still right,
and anything else becomes "unknown". Answers are cached by that text, and bounded in effort.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, lru_cache, reduce
from math import inf
from typing import Any, Literal, NamedTuple, TypeVar

from ..dtype import BOOL, INDEX
from ..expr import Checked, Const, Expr, Var, apply, index_constant, operator_of
from ..large_stack import with_large_stack
from ..operators import cast
from .affine import Affine, affine
from .conditions import as_relation, literals
from .prover import Prover

_OPERATIONS = 200_000
_MAXIMUM_ATOMS = 64
_MAXIMUM_RELATIONS = 256
_MAXIMUM_DEPTH = 40

_RELATIONS = {"ge": ">=", "eq": "=", "ne": "!="}
_OPERATORS = {
    "and_": "and", "and_then": "and", "or_": "or", "or_else": "or", "minus": "neg",
    "div": "floordiv", "fdiv_q": "floordiv", "pdiv_q": "floordiv",
    "pdiv_r": "floormod", "zdiv_r": "floormod", "cond": "select",
}  # fmt: skip

_lock = threading.Lock()  # an isl context serves one thread at a time
Result = TypeVar("Result")
# An operator and its operands, the name of a parameter, or an integer.
Tree = tuple[Any, ...] | str | int


class Answer(NamedTuple):
    """Whether conditions can all hold, and if so the variables' values at one such point."""

    status: Literal["empty", "found", "unknown"]
    witness: Mapping[Var, int]

    def describe(self) -> str:
        """The witness, as in `i = 3, n = 4`."""
        shown = sorted(self.witness, key=lambda var: (var.name, var.serial))
        return ", ".join(f"{var.name} = {self.witness[var]}" for var in shown)


class _TooLargeError(Exception):
    pass


class _Translation:
    """The text of a set. Atoms that use none of `local` and no memory are its parameters."""

    def __init__(self, local: Collection[Var] | None):
        self.local = local
        self.names: dict[Expr, str] = {}
        self.parameters: dict[str, Expr] = {}
        self.definitions: list[str] = []
        self.is_exact = True
        self.relations = 0

    def conditions(self, conditions: Sequence[Expr]) -> str:
        parts = [self._condition(condition, True, 0) for condition in conditions]
        return " and ".join([*parts, *self.definitions, "true"])

    def set_of(self, constraints: str) -> str:
        dimensions = [name for name in self.names.values() if name not in self.parameters]
        return f"[{', '.join(self.parameters)}] -> {{ [{', '.join(dimensions)}] : {constraints} }}"

    def _condition(self, condition: Expr, holds: bool, depth: int) -> str:
        texts = []
        for part, truth in literals(condition, holds):
            self.relations += 1
            if self.relations > _MAXIMUM_RELATIONS or depth > _MAXIMUM_DEPTH:
                raise _TooLargeError
            if isinstance(part, Const):
                texts.append("false")
            elif relation := as_relation(part, truth):
                texts.append(f"{self._form(relation[1], depth)} {_RELATIONS[relation[0]]} 0")
            elif operator_of(part) in ("and", "or"):
                sides = [self._condition(side, truth, depth + 1) for side in part.operands]
                texts.append(f"({' or '.join(sides)})")
            else:
                texts.append(f"{self._atom(part, depth)} = {int(truth)}")
        return f"({' and '.join(texts or ['true'])})"

    def _form(self, form: Affine, depth: int) -> str:
        terms = [f" {scale:+}*{self._atom(atom, depth + 1)}" for atom, scale in form.terms]
        return f"({form.constant}{''.join(terms)})"

    def _atom(self, atom: Expr, depth: int) -> str:
        if atom in self.names:
            return self.names[atom]
        if len(self.names) >= _MAXIMUM_ATOMS or depth > _MAXIMUM_DEPTH:
            raise _TooLargeError
        name = self.names[atom] = f"x{len(self.names)}"
        definition = self._definition(atom, name, depth) if atom.dtype is INDEX else None
        if definition is not None:
            self.definitions.append(f"({definition})")
            return name
        local = self.local
        if local is not None and not atom.reads_memory and atom.variables.isdisjoint(local):
            self.parameters[name] = atom
        elif type(atom) is not Var:
            self.is_exact = False
        low, high = Prover().bounds(affine(atom))
        self.definitions += [f"{name} >= {low}"] * (low > -inf) + [f"{name} <= {high}"] * (
            high < inf
        )
        return name

    def _definition(self, atom: Expr, name: str, depth: int) -> str | None:
        operator = operator_of(atom)

        def operand(position: int) -> str:
            return self._form(affine(atom.operands[position]), depth)

        if isinstance(atom, Checked):
            return f"{name} = {operand(0)}"
        if operator in ("min", "max"):
            return f"{name} = {operator}({operand(0)}, {operand(1)})"
        if operator == "abs":
            return f"{name} = max({operand(0)}, -1*{operand(0)})"
        if operator in ("select", "if_then_else"):
            taken, otherwise = (self._condition(atom.operands[0], h, depth) for h in (True, False))
            return f"({taken} and {name} = {operand(1)}) or ({otherwise} and {name} = {operand(2)})"
        if operator not in ("floordiv", "floormod", "truncdiv", "truncmod"):
            return None
        divisor = affine(atom.operands[1])
        if not divisor.is_constant or (by := divisor.constant) <= 0:
            return None
        value = operand(0)

        def result(rounding: str) -> str:
            whole = f"{rounding}({value}/{by})"
            return f"{name} = {whole if operator.endswith('div') else f'{value} - {by}*{whole}'}"

        if operator.startswith("floor"):
            return result("floor")
        return f"({value} >= 0 and {result('floor')}) or ({value} < 0 and {result('ceil')})"


@cache
def _library() -> tuple[Any, Any]:
    import islpy

    context = islpy.Context()
    context.set_max_operations(_OPERATIONS)
    return islpy, context


def _ask(question: Callable[..., Result], *texts: str) -> Result | None:
    return with_large_stack(_answer, question, texts)


def _answer(question: Callable[..., Result], texts: Sequence[str]) -> Result | None:
    with _lock:
        isl, context = _library()
        context.reset_operations()
        try:
            return question(isl, *(isl.Set.read_from_str(context, text) for text in texts))
        except isl.Error:
            return None


@lru_cache(maxsize=1024)
def _sample(text: str) -> tuple[bool, tuple[int, ...]] | None:
    def question(isl: Any, points: Any) -> tuple[bool, tuple[int, ...]]:
        point, kind = points.sample_point(), isl.dim_type.set
        if point.is_void():
            return False, ()
        values = (point.get_coordinate_val(kind, at) for at in range(points.dim(kind)))
        return True, tuple(value.to_python() for value in values)

    return _ask(question, text)


def satisfy(conditions: Sequence[Expr]) -> Answer:
    """Whether some values of the variables make all the conditions hold."""
    translation = _Translation(None)
    try:
        sample = _sample(translation.set_of(translation.conditions(conditions)))
    except _TooLargeError:
        sample = None
    if sample is not None and not sample[0]:
        return Answer("empty", {})
    if sample is None or not translation.is_exact:
        return Answer("unknown", {})
    values = zip(translation.names, sample[1], strict=True)
    return Answer("found", {atom: value for atom, value in values if isinstance(atom, Var)})


@lru_cache(maxsize=1024)
def _shadow(text: str) -> Tree | None:
    def question(isl: Any, points: Any) -> Tree:
        shadow = points.params().compute_divs().coalesce()
        build = isl.AstBuild.from_context(isl.Set.universe(shadow.get_space()))
        return _tree(isl, build.expr_from_set(shadow))

    return _ask(question, text)


def _tree(isl: Any, node: Any) -> Tree:
    kind = node.get_type()
    if kind == isl.ast_expr_type.int:
        return int(node.get_val().to_python())
    if kind == isl.ast_expr_type.id:
        return str(node.get_id().get_name())
    operands = (_tree(isl, node.get_op_arg(at)) for at in range(node.get_op_n_arg()))
    return node.get_op_type().name, *operands


def _expression(tree: Tree, parameters: Mapping[str, Expr]) -> Expr:
    if isinstance(tree, int):
        return index_constant(tree)
    if isinstance(tree, str):
        return cast(parameters[tree], INDEX)
    operator = str(_OPERATORS.get(tree[0], tree[0]))
    operands = [_expression(operand, parameters) for operand in tree[1:]]
    if operator in ("and", "or"):
        operands = [cast(operand, BOOL) for operand in operands]
    if operator in ("min", "max"):
        return reduce(lambda left, right: apply(operator, left, right), operands)
    return apply(operator, *operands)


def project(conditions: Sequence[Expr], variables: Collection[Var]) -> Expr | None:
    """The condition on the other variables under which some values of `variables` make all the
    conditions hold. It is exact; None means unknown.
    """
    translation = _Translation(variables)
    try:
        text = translation.set_of(translation.conditions(conditions))
    except _TooLargeError:
        return None
    tree = _shadow(text) if translation.is_exact else None
    return None if tree is None else cast(_expression(tree, translation.parameters), BOOL)
