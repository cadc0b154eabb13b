"""A graph as it is drawn: each node is a line of Python, with its reference in NumPy.

Elementwise arithmetic has one right answer on any floats, but a sum has one only on small whole
numbers. So each node carries a bound on its magnitude, which is infinite unless it is whole, and a
sum rounds and clips its terms first where their bound requires it.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tilewright import te
from tilewright.ir.arith.analyzer import Analyzer
from tilewright.ir.expr import Var, index_constant
from tilewright.ir.indexing import to_index
from tilewright.ir.traverse import substitute

from .dtypes import DTYPES, EXACT, wide

HEADER = "from fuzz.graphs.definitions import *\nfrom tilewright import te, topi"
# Each side of the widths of vectors, register tiles and cache blocks.
EXTENTS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96, 100, 127,
           128, 129, 200, 255, 256, 257, 384, 500, 512, 513, 1000, 1024, 1031, 4099,
           70001]  # fmt: skip
# TOPI sums the 16-bit floats in float32, and rounds once.
_SUMMED = EXACT | {"float16": 60_000, "bfloat16": 2**24}


class Unsuited(Exception):
    """The step does not apply to the node that it was tried on."""


def require(condition):
    if not condition:
        raise Unsuited


def replaced(items, place, value):
    return [value if n == place else each for n, each in enumerate(items)]


@dataclass(eq=False)
class Node:
    name: str
    text: str  # an expression, with {0}, {1} and so on for the parents
    tensor: te.Tensor
    shape: tuple  # with each symbolic size at its greatest
    bound: float
    parents: list = field(default_factory=list)
    reference: Callable | None = None
    work: int = 0
    # The sign of a zero is open after a maximum, a minimum or a sum.
    either_zero: bool = False
    # Whether it follows a math function or a sum that rounds, and so is compared with a tolerance.
    approximate: bool = False
    # A leaf's values lie in this range if it has one, and its floats are scaled by this much.
    limits: tuple | None = None
    scale: float = 1.0
    is_constant: bool = False

    def __post_init__(self):
        self.dtype, self.ndim = str(self.tensor.dtype), len(self.shape)
        self.size, self.is_float = math.prod(self.shape), self.dtype in EXACT
        self.is_number = self.dtype != "bool"

    @property
    def expression(self):
        return self.text.format(*(each.name for each in self.parents))

    def dimension(self, axis):
        """An integer, a size variable, or None for any other symbolic extent."""
        extent = self.tensor.shape[axis]
        return int(extent) if not extent.variables else extent if type(extent) is Var else None

    @property
    def dimensions(self):
        return [self.dimension(axis) for axis in range(self.ndim)]

    def is_fixed(self, axis):
        return not self.tensor.shape[axis].variables


class Graph:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.nodes, self.outputs, self.sizes, self.names = [], [], {}, {}
        self.mode, self.target, self.threads = "compile", "llvm", 1
        self.most_elements = self.most_work = math.inf
        self.last_tried = ""
        exec(HEADER, self.names)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        """One of a sequence, or one key of a dictionary of weights."""
        if isinstance(choices, dict):
            return self.random.choices(list(choices), list(choices.values()))[0]
        return self.random.choice(choices)

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def extent(self, most):
        return self.pick([each for each in EXTENTS if each <= max(most, 1)])

    def dtype(self):
        return self.pick(DTYPES)

    def axis(self, node, fixed=False):
        axes = [axis for axis in range(node.ndim) if not fixed or node.is_fixed(axis)]
        require(axes)
        return self.pick(axes)

    def size(self, greatest):
        """A new size variable."""
        name = f"n{len(self.sizes)}"
        self.names[name] = var = te.var(name)
        self.sizes[var] = greatest
        return var

    def shape_of(self, tensor, sizes):
        values = {var.index: index_constant(value) for var, value in sizes.items()}
        extents = (substitute(to_index(extent), values) for extent in tensor.shape)
        return tuple(map(int, Analyzer().simplify_all(extents)))

    def _node(self, text, parents, **fields):
        name = f"t{len(self.nodes)}"
        self.last_tried = text.format(*(each.name for each in parents))
        tensor = eval(self.last_tried, self.names)
        node = Node(
            name, text, tensor, self.shape_of(tensor, self.sizes), parents=parents, **fields
        )
        require(0 < node.size <= self.most_elements and node.ndim <= 6)
        self.names[name] = tensor
        self.nodes.append(node)
        return node

    def leaf(self, dimensions, dtype, whole=None, constant=None, **fields):
        """An input or a constant. Its floats are from -3 to 3 if they are whole."""
        require(all(each is not None for each in dimensions))
        whole = self.chance(0.4) if whole is None else whole
        constant = self.chance(0.4) if constant is None else constant
        # A constant's shape fixes its symbolic sizes, which then cannot be varied.
        is_fixed = all(type(each) is int for each in dimensions)
        constant &= self.mode == "compile" and (is_fixed or self.chance(0.15))
        extents = ", ".join(str(getattr(each, "name", each)) for each in dimensions)
        text = f"te.placeholder([{extents}], {dtype!r}, 't{len(self.nodes)}')"
        return self._node(text, [], bound=3 if whole else math.inf, is_constant=constant, **fields)

    def add(self, text, parents, reference, bound=None, work=0, **flags):
        """By default it only moves its parents' elements, so it has their bound."""
        require(work <= self.most_work)
        bound = max(each.bound for each in parents) if bound is None else bound
        for flag in ("either_zero", "approximate"):
            flags.setdefault(flag, any(getattr(each, flag) for each in parents))
        return self._node(text, parents, reference=reference, bound=bound, work=work, **flags)

    def small(self, node, factor, limits=EXACT):
        """`node`, rounded and clipped unless a sum of `factor` of its elements is exact."""
        require(node.is_number)
        if not node.is_float or node.bound * factor <= limits[node.dtype]:
            return node
        require(3 * factor <= limits[node.dtype])

        def reference(a):
            return np.clip(np.rint(wide(a)), -3, 3)

        return self.add("small({0})", [node], reference, 3, either_zero=True)

    def summable(self, node, factor):
        """`small`, for a sum in TOPI."""
        return self.small(node, factor, _SUMMED)

    def partner(self, node):
        """An earlier node or a new leaf, of the same dtype, that broadcasts to `node`."""

        def fits(other):
            pairs = zip(other.tensor.shape[::-1], node.tensor.shape[::-1], strict=False)
            same = (x is y or (not x.variables and int(x) == 1) for x, y in pairs)
            return other.dtype == node.dtype and other.ndim <= node.ndim and all(same)

        if self.chance(0.6):
            return self.pick(
                [each for each in self.nodes if fits(each) and not each.limits] or [node]
            )
        dimensions = [1 if x is None or self.chance(0.35) else x for x in node.dimensions]
        first = self.pick([0, 0, self.random.randint(0, node.ndim)])
        return self.leaf(dimensions[first:], node.dtype)

    def finish(self, outputs):
        """Drop the nodes that no output needs."""
        self.outputs, needed = outputs, set(outputs)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.parents)
        self.nodes = [node for node in self.nodes if node in needed]
        self.constants = [node for node in self.nodes if node.is_constant]
        self.inputs = [node for node in self.nodes if not node.parents and not node.is_constant]

    def program(self):
        """Python that declares the graph, with notes on how it is compiled."""
        lines = [HEADER]
        lines += [f"{x.name} = te.var({x.name!r})  # up to {n}" for x, n in self.sizes.items()]
        for node in self.nodes:
            note = f"{node.dtype}{list(node.shape)}{', constant' * node.is_constant}"
            lines.append(f"{node.name} = {node.expression}  # {note}")
        names = ", ".join(node.name for node in self.outputs)
        lines.append(f"outputs = [{names}]" if names else self.last_tried)
        lines.append(f"# {self.mode}, for {self.target!r} and {self.threads} threads")
        return "\n".join(lines)
