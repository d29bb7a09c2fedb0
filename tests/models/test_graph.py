"""Both backends of message passing against loops over the edges."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from shiftlab.envs.simulators.walkers import walkers
from shiftlab.models.batch import Batch
from shiftlab.models.layers import graph as module
from shiftlab.models.layers.graph import DenseGraph, DglGraph, connect
from shiftlab.models.ops.fused import MIN_ONEDNN_ROWS, fused_linear
from shiftlab.models.ops.neighbours import by_blocks, by_tree

needs_dgl = pytest.mark.skipif(module._dgl() is None, reason="DGL is not installed")
scene_sizes = st.lists(st.integers(1, 9), min_size=1, max_size=5)


def senders_of(scenes, neighbours):
    here, scene = scenes.positions[:, 7], np.repeat(np.arange(len(scenes)), scenes.sizes)
    others = [[j for j in np.flatnonzero(scene == s) if j != i] for i, s in enumerate(scene)]
    return [
        sorted(row, key=lambda j: np.linalg.norm(here[j] - here[i]))[:neighbours]
        for i, row in enumerate(others)
    ]


def by_graph(graph, a, b):
    scores = graph.dot(a, b)
    weights = graph.softmax(scores)
    messages = graph.add(a, b).flatten(1).sin()
    return graph.weighted_sum(weights, messages), torch.cat(
        [graph.mean(messages), graph.max(messages)], 1
    )


def by_loops(senders, a, b):
    weighed, means = torch.zeros(len(a), 2, 6), torch.zeros(len(a), 12)
    for i, row in enumerate(senders):
        if row:
            weights = torch.stack([(a[i] * b[j]).sum(-1) for j in row]).softmax(0)
            messages = torch.stack([(a[i] + b[j]).flatten().sin() for j in row])
            weighed[i], means[i] = (
                weights.T @ messages,
                torch.cat([messages.mean(0), messages.amax(0)]),
            )
    return weighed + 0 * (a + b).sum(), means


@pytest.mark.parametrize("backend", [DenseGraph, pytest.param(DglGraph, marks=needs_dgl)])
@given(sizes=scene_sizes, neighbours=st.sampled_from([None, 1, 3]), copies=st.integers(1, 2))
def test_operators_agree_with_loops_in_values_and_gradients(backend, sizes, neighbours, copies):
    sizes = sizes + [2] * (backend is DglGraph)  # it never serves a graph without edges
    scenes = walkers(sizes)
    found = connect(Batch.of([scenes]).past, neighbours)
    graph = backend(found._degrees, found._senders).repeat(copies)
    senders = senders_of(scenes.select(np.tile(np.arange(len(sizes)), copies)), neighbours)
    a, b = (torch.randn(len(senders), 2, 3, requires_grad=True) for _ in range(2))
    results = by_graph(graph, a, b), by_loops(senders, a, b)
    torch.testing.assert_close(*results)
    gradients = [torch.autograd.grad(x.square().sum() + y.sum(), [a, b]) for x, y in results]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@needs_dgl
def test_dgl_serves_large_ragged_and_sparse_graphs_on_a_cpu(monkeypatch):
    def backend(sizes, neighbours=None, device="cpu"):
        return type(connect(Batch.of([walkers(sizes)], device).past, neighbours))

    assert backend([2, 50]) is backend([90, 90], 30) is DglGraph
    assert backend([2, 5]) is backend([50, 50]) is backend([50, 50], 49) is DenseGraph
    assert backend([2, 90], 30, "meta") is DenseGraph
    monkeypatch.setattr(module, "_dgl", lambda: None)
    assert backend([2, 50]) is DenseGraph


@pytest.mark.parametrize("find", [by_tree, by_blocks])
@given(sizes=scene_sizes)
def test_a_tree_and_a_comparison_of_all_pairs_find_the_nearest(find, sizes):
    scenes = walkers(sizes)
    found = find(torch.from_numpy(scenes.positions[:, 7]), scenes.sizes, 3).tolist()
    for row, (away, senders) in enumerate(zip(found, senders_of(scenes, 3), strict=True)):
        assert away == [sender - row for sender in senders] + [0] * (3 - len(senders))


def test_a_crowd_has_as_many_edges_as_agents_times_neighbours():
    assert len(connect(Batch.of([walkers([1000])]).past, 10).sender) == 10_000


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("biased", [False, True])
def test_the_fused_layer_is_a_linear_layer(relu, biased):
    shapes = [(MIN_ONEDNN_ROWS, 8), (16, 8), (16,)][: 2 + biased]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    plain = torch.nn.functional.linear(*inputs)
    outputs = (
        fused_linear(*inputs, relu=relu),
        plain.relu() if relu else plain,
    )
    torch.testing.assert_close(*outputs)
    gradients = [torch.autograd.grad(output.sin().sum(), inputs) for output in outputs]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_dgl_that_fails_on_import_leaves_the_work_to_torch(tmp_path):
    (tmp_path / "dgl.py").write_text("raise OSError('libcudart.so: cannot open shared object')")
    code = (
        "from shiftlab.envs.simulators.walkers import walkers\n"
        "from shiftlab.models import batch\nfrom shiftlab.models.layers import graph\n"
        "print(type(graph.connect(batch.Batch.of([walkers([2, 50])]).past)).__name__)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.stdout == "DenseGraph\n", done.stderr
