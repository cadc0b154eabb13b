"""The short form of the graph fuzzer."""

import numpy as np
import pytest
from fuzz.graphs import elementwise
from fuzz.graphs.cases import judge
from fuzz.graphs.drawing import TARGETS, draw_graph
from fuzz.graphs.dtypes import DTYPES
from fuzz.graphs.graph import Graph
from fuzz.graphs.values import compare


@pytest.mark.parametrize("seed", range(45))
def test_default_settings_give_numpy_s_answer(seed):
    outcome = judge(seed)
    assert outcome.verdict == "passed", outcome.details


@pytest.mark.parametrize("seed", range(100, 108))
def test_a_tuner_s_decisions_give_numpy_s_answer(seed):
    outcome = judge(seed, tuned=True)
    assert outcome.verdict != "failed", outcome.details


def test_every_dtype_target_and_way_of_calling_is_drawn():
    graphs = [Graph(seed) for seed in range(200)]
    for graph in graphs:
        draw_graph(graph)
    assert {node.dtype for graph in graphs for node in graph.inputs} == set(DTYPES)
    assert {graph.target for graph in graphs} == set(TARGETS)
    assert {graph.mode for graph in graphs} == {"compile", "jit", "eager"}
    assert any(graph.sizes for graph in graphs) and any(graph.constants for graph in graphs)


@pytest.mark.parametrize("wrong", [np.nextafter(np.float32(0), np.float32(1)), -0.0, np.nan])
def test_elementwise_results_are_compared_bit_for_bit(wrong):
    graph = Graph(0)
    node = elementwise.formula(graph, graph.leaf([2], "float32"))
    with pytest.raises(AssertionError, match="1 of 2 elements differ"):
        compare(node, np.float32([1, wrong]), np.float32([1, 0]), "a test")
