"""Drawing the graph that a seed stands for, and the way in which it is compiled."""

import math

from . import elementwise, layers, movement, reductions, windows
from .dtypes import EXACT
from .graph import EXTENTS, Unsuited

STEPS = elementwise.STEPS | movement.STEPS | reductions.STEPS | windows.STEPS
_X86 = "llvm -mtriple=x86_64-linux-gnu -mcpu="
TARGETS = {
    "llvm": 7,
    f"{_X86}x86-64": 1,  # SSE2
    f"{_X86}nehalem": 0.5,  # SSE4.2
    f"{_X86}sandybridge": 1.5,  # AVX, with no FMA and no float16 conversions
    f"{_X86}znver3": 3,  # AVX2
    f"{_X86}skylake": 2,  # AVX2, with LLVM using its gathers
    f"{_X86}skylake-avx512": 1.5,
    "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1": 1.5,
}
# About how many elements the first input has.
_SIZES = {150: 3, 1_000: 5, 6_000: 6, 40_000: 4, 200_000: 1, 1_000_000: 0.15}
_LENGTHS = {1: 2, 2: 4, 3: 4, 4: 3, 5: 2, 6: 1, 8: 0.6, 12: 0.2}
_SHARE_OF_LAYERS, _SHARE_OF_REAL_SIZES = 0.05, 0.4
# Up to here, a tolerance that suits the result of a normalisation also covers its steps.
_MODERATE = dict.fromkeys(EXACT, 200)


def _first_input(graph):
    size, rank = graph.pick(_SIZES), graph.pick({1: 1, 2: 4, 3: 2, 4: 3, 5: 0.5})
    graph.most_elements, graph.most_work = 3 * size + 500, min(150 * size, 60_000_000)
    extents, shape = [each for each in EXTENTS if each <= size], [0]
    while not min(size // 10, 4000 if rank == 1 else size) <= math.prod(shape) <= size:
        shape = []
        for _ in range(rank):
            shape.append(graph.pick([x for x in extents if x * math.prod(shape) <= size]))
        # The first extents that are drawn tend to leave the others nothing.
        if shape.count(1) > 1 and graph.chance(0.9):
            shape = [0]
    shape = graph.shuffled(shape)
    if graph.mode == "compile" and graph.chance(0.3):
        for axis in graph.random.sample(range(rank), graph.random.randint(1, min(rank, 2))):
            shape[axis] = graph.size(shape[axis])
    return graph.leaf(shape, graph.dtype(), constant=False)


def _chain(graph):
    """Steps that mostly read the one before. Returns the outputs."""
    last, wanted = _first_input(graph), graph.pick(_LENGTHS)
    while wanted:
        made = [node for node in graph.nodes if node.parents]
        source = graph.pick(made) if made and graph.chance(0.2) else last
        try:
            last, wanted = graph.pick(STEPS)(graph, source), wanted - 1
        except Unsuited:
            continue
    if last.is_float and last.ndim and graph.chance(0.15):
        last = layers.normalize(graph, graph.small(last, 1, _MODERATE), graph.axis(last))
    others = [node for node in graph.nodes if node.parents and node is not last]
    return [last, *graph.random.sample(others, min(len(others), graph.pick({0: 3, 1: 1, 2: 1})))]


def draw_graph(graph, only_compile=False):
    graph.mode = graph.pick({"compile": 17, "jit": 2, "eager": 1})
    graph.mode = "compile" if only_compile else graph.mode
    graph.threads = graph.pick({1: 4, 2: 5, 3: 0.5, 8: 0.5})
    graph.target = "llvm" if graph.mode == "eager" else graph.pick(TARGETS)
    if graph.chance(_SHARE_OF_LAYERS):
        dtype = graph.pick({"float32": 12, "float64": 1, "float16": 1, "bfloat16": 1})
        graph.finish([graph.pick(layers.LAYERS)(graph, dtype, graph.chance(_SHARE_OF_REAL_SIZES))])
    else:
        graph.finish(_chain(graph))
