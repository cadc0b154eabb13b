"""Expression nodes: immutable, and interned so that equal expressions are one object.

Compiler code compares nodes with `is`, and keys its tables by `id`: for users, `==` builds a
comparison and an integer constant hashes as its value. Constructors here check and fold nothing;
`operators` does both.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar

from .dtype import BOOL, HANDLE, INDEX, DType
from .errors import ExpressionValueError, is_called_by_user
from .hooks import printing, scalar_operators
from .operand import Operand
from .semantics import COMPARISONS, PREDICATES, cast

if TYPE_CHECKING:
    from .buffer import Buffer
    from .tensor import IterVar, Reducer, Tensor

_serials = itertools.count()
_NO_VARIABLES: frozenset[Var] = frozenset()
# Those of the loops whose steps are being called.
traced_counters: ContextVar[frozenset[Var]] = ContextVar("counters", default=_NO_VARIABLES)


class Expr(Operand):
    """A value: a scalar, or a vector of `dtype.lanes` scalars."""

    __slots__ = (
        "__weakref__", "analysis", "dtype", "operands", "readings", "reads_memory", "variables",
    )  # fmt: skip

    dtype: DType
    operands: tuple[Expr, ...]
    variables: frozenset[Var]
    reads_memory: bool  # true also of anything that holds an external call
    analysis: Any  # the affine form, which `arith` keeps here once it is known
    incidental: ClassVar[tuple[str, ...]] = ("analysis", "reads_memory", "variables")

    def _initialize(self, dtype: DType, operands: tuple[Expr, ...], reads: bool = False) -> None:
        if dtype.is_complex:
            raise ExpressionValueError(
                f"only a tensor or its elements can be {dtype}", "use two floats, one for each part"
            )
        variables = _NO_VARIABLES
        for operand in operands:
            reads = reads or operand.reads_memory
            if not operand.variables <= variables:
                variables = variables | operand.variables if variables else operand.variables
        self.dtype = dtype
        self.operands = operands
        self.variables = variables
        self.reads_memory = reads
        self.analysis = self.readings = None

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        """The same node over other operands of the same dtypes."""
        return self

    def as_expr(self) -> Expr:
        return self if self.readings is None else self.readings[0]

    def same_as(self, other: object) -> bool:
        return self is other

    def __bool__(self) -> bool:
        raise ExpressionValueError(
            f"the truth of `{self}` is not known until the kernel runs",
            "use te.all, te.any and te.if_then_else in place of `and`, `or` and `if`",
        )

    def __repr__(self) -> str:
        return printing.format_expression(self)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> Any:
        """For pickle. What `arith` has worked out is left behind, as it refers back to the node."""
        _, slots = super().__getstate__()  # type: ignore[misc]
        return None, {**slots, "analysis": None}  # type: ignore[has-type]


Node = TypeVar("Node", bound=Expr)


class _Entry(weakref.ref[Expr]):
    __slots__ = ("key",)
    key: Hashable


_table: dict[Hashable, _Entry] = {}


def _forget(entry: _Entry, table: dict[Hashable, _Entry] = _table) -> None:
    if table.get(entry.key) is entry:
        table.pop(entry.key, None)


def find_interned(key: Hashable) -> Any:
    entry = _table.get(key)
    return None if entry is None else entry()


def remember_interned(key: Hashable, node: Node) -> Node:
    # Keys hold ids, which stay valid because a live node keeps its operands alive.
    entry = _Entry(node, _forget)
    entry.key = key
    _table[key] = entry
    return node


class Var(Expr):
    """A variable. Its identity is the object; the name is only for people."""

    __slots__ = ("_index", "is_size", "name", "serial")
    incidental = ("_index", "serial")

    def __init__(self, name: str, dtype: DType = INDEX, is_size: bool = False):
        self._initialize(dtype, ())
        self.variables = frozenset((self,))
        self.name = name
        self.is_size = is_size  # known not to be negative
        self.serial = next(_serials)
        self._index = self if dtype is INDEX else None

    @property
    def index(self) -> Var:
        """The variable that holds this one's value as an `index`."""
        if self._index is None:
            self._index = Var(self.name, INDEX, self.is_size)
        return self._index


class Const(Expr):
    """A scalar constant, wrapped or rounded to its dtype."""

    __slots__ = ("value",)
    value: Any

    def __new__(cls, dtype: DType, value: float) -> Const:
        if dtype.is_float:
            value = float(cast(float(value), dtype))
            key: Hashable = (dtype, value.hex())  # tells -0.0 from 0.0, and finds NaN
        else:
            if dtype.is_bool:
                value = bool(value)
            elif dtype is not INDEX:
                least, greatest = dtype.limits
                value = (int(value) - least) % (greatest - least + 1) + least
            key = (dtype, value)
        node: Const | None = find_interned(key)
        if node is None:
            node = object.__new__(FloatConst if dtype.is_float else IntConst)
            node._initialize(dtype, ())
            node.value = value
            remember_interned(key, node)
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return Const, (self.dtype, self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.number)

    def __float__(self) -> float:
        return float(self.number)

    @property
    def number(self) -> Any:
        """The value for Python, with all the digits of a float that has no type yet."""
        return self.value if self.readings is None else self.readings[1].number


class FloatConst(Const):
    __slots__ = ()


class IntConst(Const):
    """An integer or bool constant; it stands in for a Python int wherever one is wanted."""

    __slots__ = ()

    def __index__(self) -> int:
        return int(self.value)

    def __hash__(self) -> int:
        return hash(self.value)


class Apply(Expr):
    """An operator applied to operands.

    The lane-wise operators are `cast`, `reinterpret` and those in `semantics`; their operands
    all have the result's lanes. The others make or consume vectors:

    - `broadcast(x)`: x in every lane. `ramp(base, stride)`: base + stride * lane.
    - `vector(x0, x1, ...)`: the given scalars. `extract(v, lane)`: one constant lane.
    - `any_lane(mask)`, `max_lane(v)`, `min_lane(v)`: a scalar from all the lanes of integers.
    - `lookup(i, c0, c1, ...)`: lane-wise, the constant that i (which must be in range) picks.

    In final loop IR, `if_then_else` has a scalar condition and is a real branch.
    """

    __slots__ = ("operator",)
    operator: str

    def __new__(cls, operator: str, dtype: DType, *operands: Expr) -> Apply:
        key = (operator, dtype, *map(id, operands))
        node: Apply | None = find_interned(key)
        if node is None:
            node = object.__new__(cls)
            node._initialize(dtype, operands)
            node.operator = operator
            remember_interned(key, node)
        return node

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Apply(self.operator, self.dtype, *operands)

    def __reduce__(self) -> tuple[Any, ...]:
        return Apply, (self.operator, self.dtype, *self.operands)

    def __bool__(self) -> bool:
        if self.operator in ("eq", "ne"):
            if not self.variables.isdisjoint(traced_counters.get()) and is_called_by_user():
                return super().__bool__()  # `if t == 0` would take one side at every step
            return (self.operands[0] is self.operands[1]) == (self.operator == "eq")
        return super().__bool__()


class Shuffle(Expr):
    """The lanes `picks` of some vectors of one dtype, taken end to end. Final loop IR only."""

    __slots__ = ("picks",)
    picks: tuple[int, ...]

    def __new__(cls, sources: Sequence[Expr], picks: tuple[int, ...]) -> Shuffle:
        key = (cls, picks, *map(id, sources))
        node: Shuffle | None = find_interned(key)
        if node is None:
            node = object.__new__(cls)
            node._initialize(sources[0].dtype.with_lanes(len(picks)), tuple(sources))
            node.picks = picks
            remember_interned(key, node)
        return node

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Shuffle(operands, self.picks)


class TensorLoad(Expr):
    """An element of a tensor. The operands are the indices. Lowering turns it into a Load."""

    __slots__ = ("tensor",)
    tensor: Tensor

    def __new__(cls, tensor: Tensor, indices: Sequence[Expr]) -> TensorLoad:
        key = (cls, id(tensor), *map(id, indices))
        node: TensorLoad | None = find_interned(key)
        if node is None:
            node = object.__new__(cls)
            node._initialize(tensor.dtype, tuple(indices), reads=True)
            node.tensor = tensor
            remember_interned(key, node)
        return node

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return TensorLoad(self.tensor, operands)

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorLoad, (self.tensor, self.operands)


class Load(Expr):
    """Elements of a buffer. A lane whose mask is false touches no memory and gives zero.

    There is an index for each dimension, or a single one that addresses the buffer flat. A
    vector load has a single vector index, and a mask that is a scalar or has the same lanes.
    """

    __slots__ = ("buffer",)
    buffer: Buffer

    def __new__(cls, buffer: Buffer, indices: Sequence[Expr], mask: Expr | None = None) -> Load:
        operands = (*indices, TRUE if mask is None else mask)
        key = (cls, id(buffer), *map(id, operands))
        node: Load | None = find_interned(key)
        if node is None:
            node = object.__new__(cls)
            lanes = buffer.dtype.lanes * (indices[-1].dtype.lanes if indices else 1)
            node._initialize(buffer.dtype.with_lanes(lanes), operands, reads=True)
            node.buffer = buffer
            remember_interned(key, node)
        return node

    @property
    def indices(self) -> tuple[Expr, ...]:
        return self.operands[:-1]

    @property
    def mask(self) -> Expr:
        return self.operands[-1]

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Load(self.buffer, operands[:-1], operands[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Load, (self.buffer, self.indices, self.mask)


class Checked(Expr):
    """An index that could not be proved to lie in range(extent). Evaluating it when it does not
    raises BoundsError with `message`, whose fields {0} and {1} take the index and the extent.
    """

    __slots__ = ("message",)
    message: str

    def __new__(cls, index: Expr, extent: Expr, message: str) -> Checked:
        key = ("checked", id(index), id(extent), message)
        node: Checked | None = find_interned(key)
        if node is None:
            node = object.__new__(cls)
            node._initialize(INDEX, (index, extent), reads=True)
            node.message = message
            remember_interned(key, node)
        return node

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Checked(operands[0], operands[1], self.message)


class Let(Expr):
    """`body`, in which `var` stands for `value`. Front end only: nodes are shared anyway."""

    __slots__ = ("var",)

    def __init__(self, var: Var, value: Expr, body: Expr):
        self._initialize(body.dtype, (value, body))
        self.variables = value.variables | (body.variables - {var})
        self.var = var

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Let(self.var, *operands)


class Reduce(Expr):
    """Result `value_index` of folding `source` over `axis` where `condition` holds.

    The fold starts from `init`, or from the reducer's identity if that is empty. Front end only.
    """

    __slots__ = ("axis", "combiner", "condition", "init", "source", "value_index")
    incidental = ("condition", "init", "source")  # they are the operands

    def __init__(
        self,
        combiner: Reducer,
        source: Sequence[Expr],
        axis: Sequence[IterVar],
        condition: Expr,
        init: Sequence[Expr] = (),
        value_index: int = 0,
    ):
        self._initialize(source[value_index].dtype, (*source, condition, *init))
        self.combiner = combiner
        self.source = tuple(source)
        self.axis = tuple(axis)
        self.condition = condition
        self.init = tuple(init)
        self.value_index = value_index

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        count = len(self.source)
        source, condition, init = operands[:count], operands[count], operands[count + 1 :]
        return Reduce(self.combiner, source, self.axis, condition, init, self.value_index)


CallKind = Literal["extern", "pure_extern", "packed", "warp"]


class Call(Expr):
    """A call out of the kernel: to a C function, or (`packed`) to a registered Python one.

    A `warp` call is a GPU instruction that all the threads of a warp must reach together.
    Only a `pure_extern` call may be repeated, dropped or given vectors of lanes one by one.
    """

    __slots__ = ("kind", "name")

    def __init__(self, dtype: DType, name: str, operands: Sequence[Expr], kind: CallKind):
        self._initialize(dtype, tuple(operands), reads=True)
        self.name = name
        self.kind = kind

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Call(self.dtype, self.name, operands, self.kind)


class Text(Expr):
    """A string, as the argument of a call."""

    __slots__ = ("value",)

    def __init__(self, value: str):
        self._initialize(HANDLE, ())
        self.value = value


class Address(Expr):
    """The address of the element at flat `offset` in a buffer, as the argument of a call.

    With a `shape` (a packed call's array argument), it is a compact array that starts there.
    """

    __slots__ = ("buffer", "shape")

    def __init__(self, buffer: Buffer, offset: Expr, shape: Sequence[Expr] | None = None):
        self._initialize(HANDLE, (offset, *(shape or ())), reads=True)
        self.buffer = buffer
        self.shape = None if shape is None else tuple(shape)

    @property
    def offset(self) -> Expr:
        return self.operands[0]

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Address(self.buffer, operands[0], None if self.shape is None else operands[1:])


TRUE = Const(BOOL, True)
FALSE = Const(BOOL, False)


def index_constant(value: int) -> Const:
    return Const(INDEX, value)


ZERO = index_constant(0)
ONE = index_constant(1)


def constant(dtype: DType, value: float) -> Expr:
    """A constant in every lane of `dtype`."""
    if dtype.is_complex:
        return scalar_operators.cast(value, dtype)
    return broadcast(Const(dtype.scalar, value), dtype.lanes)


def broadcast(value: Expr, lanes: int) -> Expr:
    if value.dtype.lanes == lanes:
        return value
    return Apply("broadcast", value.dtype.with_lanes(lanes), value)


def apply(operator: str, *operands: Expr) -> Apply:
    """A lane-wise operator other than a conversion, with its dtype taken from the operands."""
    dtype = operands[1 if operator in ("select", "if_then_else") else 0].dtype
    if operator in COMPARISONS or operator in PREDICATES:
        dtype = BOOL.with_lanes(dtype.lanes)
    return Apply(operator, dtype, *operands)


def operator_of(expr: Expr) -> str | None:
    return expr.operator if type(expr) is Apply else None
