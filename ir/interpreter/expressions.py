"""Expressions as lists of closures, each of which fills one register."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..buffer import Buffer
from ..errors import BoundsError, ScheduleError, TargetError
from ..evaluation_order import evaluation_order
from ..expr import TRUE, ZERO, Address, Apply, Call, Checked, Const, Expr, Load, Shuffle, Var
from ..statement import IS_SAME_ARRAY
from .memory import Clock, InvalidProgramError, Memory
from .values import UNDEFINED, function_of

Action = Callable[[], None]


def decided(condition: Any, what: str) -> Any:
    if condition is UNDEFINED:
        raise InvalidProgramError(f"{what} depends on an uninitialised value")
    return condition


def active_lanes(mask: Any, lanes: int) -> list[bool]:
    if type(mask) is list:
        return [decided(lane, "a mask") for lane in mask]
    return [decided(mask, "a mask")] * lanes


def _picked(picks: Sequence[int], *sources: Any) -> Any:
    lanes = [lane for each in sources for lane in (each if type(each) is list else [each])]
    return [lanes[pick] for pick in picks] if len(picks) > 1 else lanes[picks[0]]


class Machine:
    """The state that closures share: a register for every node and buffer, and the clock."""

    def __init__(self) -> None:
        self.registers: list[Any] = []
        self.clock = Clock()
        self._positions: dict[int, tuple[int, object]] = {}
        # Under `if_then_else` on a vector, the lanes that take the side being evaluated.
        self._lanes: list[list[bool]] = []

    def register(self, owner: Expr | Buffer) -> int:
        if id(owner) not in self._positions:
            self._positions[id(owner)] = len(self.registers), owner
            self.registers.append(owner.value if isinstance(owner, Const) else UNDEFINED)
        return self._positions[id(owner)][0]

    def actions(self, roots: Sequence[Expr]) -> list[Action]:
        """What to run to have the value of each root in its register."""
        steps = evaluation_order(roots, lambda node: node.operands, ())
        if steps is None:
            raise ScheduleError("an expression nests too many conditions to be interpreted")
        open_sides: list[list[Action]] = [[]]
        for kind, node in steps:
            if kind in ("then", "else"):
                open_sides.append([])
            elif kind == "merge":
                otherwise, taken = open_sides.pop(), open_sides.pop()
                open_sides[-1].append(self._branch(node, taken, otherwise))
            elif not isinstance(node, Const | Var):
                open_sides[-1].append(self._action(node))
        return open_sides[0]

    def evaluate(self, roots: Sequence[Expr]) -> list[Any]:
        for action in self.actions(roots):
            action()
        return [self.registers[self.register(root)] for root in roots]

    def _action(self, node: Expr) -> Action:
        result, operands = self.register(node), [self.register(each) for each in node.operands]
        if isinstance(node, Apply):
            return self._apply(function_of(node), result, operands)
        if isinstance(node, Load):
            return self._load(node, result, operands)
        if isinstance(node, Shuffle):
            return self._apply(partial(_picked, node.picks), result, operands)
        if isinstance(node, Checked):
            return self._checked(node, result, *operands)
        if isinstance(node, Address) and node.offset is ZERO:
            return self._apply(lambda memory: memory, result, [self.register(node.buffer)])
        if isinstance(node, Call) and node.name == IS_SAME_ARRAY:
            return self._apply(lambda one, other: one.cells is other.cells, result, operands)
        raise TargetError(f"`{node}` cannot be interpreted", "build the kernel and call it")

    def _apply(self, function: Callable[..., Any], result: int, operands: list[int]) -> Action:
        registers, first, last = self.registers, operands[0], operands[-1]

        def binary() -> None:
            try:
                registers[result] = function(registers[first], registers[last])
            except TypeError:
                registers[result] = UNDEFINED

        def general() -> None:
            try:
                registers[result] = function(*[registers[operand] for operand in operands])
            except TypeError:
                registers[result] = UNDEFINED

        return binary if len(operands) == 2 else general

    def _load(self, node: Load, result: int, operands: list[int]) -> Action:
        registers, clock, taken = self.registers, self.clock, self._lanes
        home, (*indices, mask), lanes = self.register(node.buffer), operands, node.dtype.lanes
        zero, unmasked = Const(node.dtype.scalar, 0).value, node.mask is TRUE

        def scalar() -> None:
            if unmasked or decided(registers[mask], "a mask"):
                memory: Memory = registers[home]
                cell = memory.locate([registers[index] for index in indices])
                registers[result] = memory.load(cell, clock)
            else:
                registers[result] = zero

        def vector() -> None:
            memory: Memory = registers[home]
            masks = registers[mask] if type(registers[mask]) is list else [registers[mask]] * lanes
            if taken:
                masks = [wanted and on for wanted, on in zip(taken[-1], masks, strict=True)]
            registers[result] = [
                memory.load(memory.locate((index,)), clock) if on else zero
                for index, on in zip(registers[indices[0]], active_lanes(masks, lanes), strict=True)
            ]

        return scalar if lanes == 1 else vector

    def _checked(self, node: Checked, result: int, index: int, extent: int) -> Action:
        registers = self.registers

        def check() -> None:
            value, limit = (decided(registers[each], "an index") for each in (index, extent))
            if not 0 <= value < limit:
                raise BoundsError(node.message.format(value, limit))
            registers[result] = value

        return check

    def _branch(self, node: Expr, taken: list[Action], otherwise: list[Action]) -> Action:
        registers, lanes, result = self.registers, self._lanes, self.register(node)
        condition, *values = map(self.register, node.operands)
        sides = {True: (taken, values[0]), False: (otherwise, values[1])}

        def scalar() -> None:
            actions, value = sides[decided(registers[condition], "a branch")]
            for action in actions:
                action()
            registers[result] = registers[value]

        def vector() -> None:
            conditions = registers[condition]
            outer = lanes[-1] if lanes else [True] * len(conditions)
            merged = [UNDEFINED] * len(conditions)
            for truth, (actions, value) in sides.items():
                lanes.append(
                    [on and each is truth for on, each in zip(outer, conditions, strict=True)]
                )
                if any(lanes[-1]):
                    for action in actions:
                        action()
                    pairs = zip(lanes[-1], registers[value], merged, strict=True)
                    merged = [new if on else old for on, new, old in pairs]
                lanes.pop()
            registers[result] = merged

        return scalar if node.operands[0].dtype.lanes == 1 else vector
