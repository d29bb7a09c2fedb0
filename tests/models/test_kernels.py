"""The compiled loops against torch's own layers."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from shiftlab.envs.simulators.walkers import walkers
from shiftlab.models.batch import Batch
from shiftlab.models.grin import dynamics
from shiftlab.models.kernels.lstm import _tanh
from shiftlab.models.layers import recurrent
from shiftlab.models.layers.graph import connect
from shiftlab.models.layers.stgat import GraphAttention
from shiftlab.models.ops import fused


def assert_same_both_ways(compute, inputs, monkeypatch):
    found = []
    for min_rows in (1, 10**9):
        monkeypatch.setattr(fused, "MIN_NUMBA_ROWS", min_rows)
        output = compute()
        found.append([output, *torch.autograd.grad(output.sin().sum(), inputs)])
    for ours, theirs in zip(*found, strict=True):
        torch.testing.assert_close(
            ours, theirs, rtol=0, atol=1e-4 * (1 + theirs.abs().max().item())
        )


def test_tanh():
    points = np.linspace(-20, 20, 4001, dtype=np.float32)
    assert [_tanh(x) for x in points] == pytest.approx(np.tanh(points), abs=1e-6)
    assert np.isnan(_tanh(np.float32("nan")))


@pytest.mark.parametrize(("steps", "count", "hidden"), [(1, 1, 1), (5, 64, 16), (9, 150, 7)])
@pytest.mark.parametrize("read_out", [False, True])
def test_the_lstm_and_its_gradients(steps, count, hidden, read_out, monkeypatch):
    lstm, readout = torch.nn.LSTM(3, hidden), torch.nn.Linear(hidden, 2) if read_out else None
    inputs = (5 * torch.randn(steps, count, 3)).requires_grad_()
    state = torch.randn(count, hidden, requires_grad=True)
    tensors = [inputs, state, *lstm.parameters(), *(readout.parameters() if read_out else ())]
    assert_same_both_ways(
        lambda: recurrent.run_lstm(lstm, inputs, state, readout=readout), tensors, monkeypatch
    )


@pytest.mark.parametrize("sizes", [[1], [3, 1, 40, 2]])
@pytest.mark.parametrize("sharpness", [1, 100])
def test_attention_and_its_gradients(sizes, sharpness, monkeypatch):
    attention, past = GraphAttention(6, 3, 5), Batch.of([walkers(sizes)]).past
    attention.vectors.data *= sharpness
    states = torch.randn(sum(sizes), 4, 6, requires_grad=True)
    tensors = [states, *attention.parameters()]
    assert_same_both_ways(lambda: attention(states, past), tensors, monkeypatch)


@pytest.mark.parametrize("sizes", [[1], [3, 1, 9, 2], [40, 2] * 4])
@pytest.mark.parametrize("copies", [1, 20, 300])
@torch.no_grad()
def test_grins_dynamics(sizes, copies, monkeypatch):
    network, graph = dynamics.PairDynamics().eval(), connect(Batch.of([walkers(sizes)]).past, 10)
    for weights in network.parameters():
        weights.normal_(0, 0.4)
    state, relation = 3 * torch.randn(sum(sizes), 4, copies), torch.randn(len(graph.sender), copies)
    state[:2, :, 0] = 0  # two agents on one spot
    monkeypatch.setattr(dynamics, "MIN_KERNEL_PAIRS", 10**9)
    expected = network(graph, state, relation)
    found = network._compiled(graph, state, relation)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5 * expected.abs().max().item())


@pytest.mark.slow
def test_numba_is_imported_only_when_a_kernel_runs():
    code = (
        "import sys; from shiftlab.testing import ModelUnderTest, forecast, two_domains\n"
        "model = ModelUnderTest.of('stgat').prepared(domains := two_domains())\n"
        "for k in (1, 20): forecast(model, domains[0], k=k); print('numba' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "True"], done.stderr
