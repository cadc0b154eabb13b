"""Judging the graph that a seed stands for."""

import traceback

import tilewright as tw

from ..outcomes import Outcome, summary
from .checks import check
from .drawing import draw_graph
from .graph import Graph


def program(seed, tuned=False):
    graph = Graph(seed)
    draw_graph(graph, only_compile=tuned)
    return graph.program()


def judge(seed, tuned=False):
    """Under default settings no graph may be refused. A tuner's candidate may be too large."""
    graph = Graph(seed)
    try:
        draw_graph(graph, only_compile=tuned)
        check(graph, seed, tuned)
    except Exception as error:
        is_large = tuned and isinstance(error, tw.ScheduleError) and "the limit is" in str(error)
        details = f"{graph.program()}\n{''.join(traceback.format_exception(error, limit=-5))}"
        return Outcome(seed, "refused" if is_large else "failed", summary(error), details)
    return Outcome(seed, "passed")
