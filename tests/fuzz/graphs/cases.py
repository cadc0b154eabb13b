"""Judging the graph that a seed stands for."""

import traceback

import tilewright as tw

from ..outcomes import Outcome, summary
from .checks import check
from .drawing import draw_graph
from .graph import Graph

# It leads the planner to vectors, partial results and large tiles at the sizes of most graphs.
_SMALL_GPU = "-multiprocessors=1 -max_num_threads=128 -max_shared_memory_per_block=16384"


def _draw(graph, tuned, target):
    """Each graph draws its own CPU."""
    draw_graph(graph, only_compile=tuned or target != "llvm")
    if target != "llvm":
        graph.target = f"{target} {_SMALL_GPU}" if graph.chance(0.5) else target


def program(seed, tuned=False, target="llvm"):
    graph = Graph(seed)
    _draw(graph, tuned, target)
    return graph.program()


def judge(seed, tuned=False, target="llvm"):
    """Under default settings no graph may be refused. A tuner's candidate may be too large."""
    graph = Graph(seed)
    try:
        _draw(graph, tuned, target)
        check(graph, seed, tuned)
    except Exception as error:
        is_large = tuned and isinstance(error, tw.ScheduleError) and "the limit is" in str(error)
        details = f"{graph.program()}\n{''.join(traceback.format_exception(error, limit=-5))}"
        return Outcome(seed, "refused" if is_large else "failed", summary(error), details)
    return Outcome(seed, "passed")
