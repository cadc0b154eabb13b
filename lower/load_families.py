"""Vector loads that differ only in a constant offset, and so can share their trips to memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..ir.arith.affine import affine
from ..ir.buffer import Buffer
from ..ir.dtype import INDEX, DType
from ..ir.expr import ONE, TRUE, Apply, Const, Expr, Load, operator_of
from ..ir.statement import Store
from .lane_patterns import split_gather
from .straight_runs import Run


@dataclass
class Family:
    """The lanes of `loads[offset]` are at `base + offset + steps`.

    `steps` is a scalar stride, or for a gather a vector. Everything from the least element that
    the family reads to the greatest is inside the buffer.
    """

    buffer: Buffer
    dtype: DType
    base: Expr
    steps: Expr
    loads: dict[int, Load] = field(default_factory=dict)

    @property
    def stride(self) -> int | None:
        return int(self.steps) if isinstance(self.steps, Const) else None

    @property
    def is_gather(self) -> bool:
        return self.steps.dtype.lanes > 1

    def clusters(self, gap: int) -> Iterator[Family]:
        """The family, cut wherever two offsets are more than `gap` apart."""
        loads: dict[int, Load] = {}
        for offset in sorted(self.loads):
            if loads and offset - next(reversed(loads)) > gap:
                yield replace(self, loads=loads)
                loads = {}
            loads[offset] = self.loads[offset]
        yield replace(self, loads=loads)

    def row(self, offset: int, width: int, lane: int = 0) -> Load:
        """A contiguous load from where one lane of `loads[offset]` would be."""
        start = affine(self.base) + offset
        if not self.is_gather:
            first = start.plus(affine(self.steps), lane).to_expr()
        else:
            step = Apply("extract", self.steps.dtype.scalar, self.steps, Const(INDEX, lane))
            first = Apply(
                "add",
                INDEX,
                start.to_expr(),
                step if step.dtype is INDEX else Apply("cast", INDEX, step),
            )
        if width == 1:
            return Load(self.buffer, [first])
        return Load(self.buffer, [Apply("ramp", INDEX.with_lanes(width), first, ONE)])


def find_families(run: Run, nodes: Sequence[Expr], with_masks: bool = False) -> list[Family]:
    """Those among `nodes`, from buffers that the run does not write."""
    written = {statement.buffer for statement in run if isinstance(statement, Store)}
    families: dict[object, Family] = {}
    for node in nodes:
        if type(node) is not Load or node.dtype.lanes == 1 or not (with_masks or node.mask is TRUE):
            continue
        (index,) = node.indices
        parts = index.operands if operator_of(index) == "ramp" else split_gather(index)
        if parts and node.buffer not in written and not node.dtype.is_bool:
            form, steps = affine(parts[0]), parts[1]
            key = (
                node.buffer,
                node.dtype,
                id(steps),
                frozenset((id(x), y) for x, y in form.coefficients.items()),
            )
            if key not in families:
                families[key] = Family(
                    node.buffer, node.dtype, (form - form.constant).to_expr(), steps
                )
            families[key].loads[form.constant] = node
    return list(families.values())
