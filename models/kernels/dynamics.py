"""A step of GRIN's pairwise dynamics, without gradients. It follows `PairDynamics.forward`."""

import numpy as np
from numpy.typing import NDArray

from shiftlab.models.kernels import Singles
from shiftlab.models.kernels.lstm import HALF, ONE, _tanh, compiled

PAIRS = 256
"""About so many copies of edges advance together, as the innermost axis."""
QUARTER, TWO, THREE, FOUR = map(np.float32, (0.25, 2, 3, 4))


@compiled
def pair_changes(
    state: Singles,
    relation: Singles,
    receiver: NDArray[np.int64],
    sender: NDArray[np.int64],
    first: Singles,
    second: Singles,
    last: Singles,
    softening: np.float32,
    changes: Singles,
) -> None:
    """Add to `changes` [A, 4, C], given a state [A, 4, C] and the relations [E, C] of the edges.

    Each layer has its bias as a further column. After it, `last` has the skip connection's weights.
    """
    copies, width = state.shape[2], len(first)
    edges = max(1, PAIRS // copies)
    pairs = np.zeros((5, edges * copies), np.float32)
    hidden = np.ones((width + 1, edges * copies), np.float32)
    joined = np.ones((width + 6, edges * copies), np.float32)
    outputs = np.empty((len(last), edges * copies), np.float32)
    for start in range(0, len(receiver), edges):
        end = min(start + edges, len(receiver))
        for edge in range(start, end):
            own, other = state[receiver[edge]], state[sender[edge]]
            _gather(own, other, relation[edge], pairs, (edge - start) * copies)
        _inputs(pairs, softening, joined[width + 1 :])
        _silu(np.dot(first, joined[width + 1 :], hidden[:width]))
        _silu(np.dot(second, hidden, joined[:width]))
        _changes(np.dot(last, joined[: width + 5], outputs), pairs)
        for edge in range(start, end):
            if receiver[edge] != sender[edge]:  # a self-loop is padding
                _add(pairs, (edge - start) * copies, changes[receiver[edge]])


@compiled
def _gather(own: Singles, other: Singles, relation: Singles, pairs: Singles, at: int) -> None:
    """Write an edge's relative state and relation to the columns of `pairs` from `at` on."""
    for copy in range(len(relation)):
        for row in range(4):
            pairs[row, at + copy] = other[row, copy] - own[row, copy]
        pairs[4, at + copy] = relation[copy]


@compiled
def _add(pairs: Singles, at: int, changes: Singles) -> None:
    for copy in range(changes.shape[1]):
        for row in range(4):
            changes[row, copy] += pairs[row, at + copy]


@compiled
def _inputs(pairs: Singles, softening: np.float32, inputs: Singles) -> None:
    """Write the network's inputs, and turn the pairs' offsets and velocities into directions."""
    xs, ys, us, vs = pairs[0], pairs[1], pairs[2], pairs[3]
    nows, middles, speeds, closing = inputs[0], inputs[1], inputs[2], inputs[3]
    for n in range(len(xs)):
        nows[n] = xs[n] * xs[n] + ys[n] * ys[n] + softening
    for n in range(len(xs)):
        x, y, u, v = xs[n] + HALF * us[n], ys[n] + HALF * vs[n], us[n], vs[n]
        middle, speed = x * x + y * y + softening, u * u + v * v + softening
        middles[n], speeds[n] = middle, speed
        closing[n] = (x * u + y * v) / np.sqrt(middle * speed)
        scale = ONE / np.sqrt(middle + QUARTER * speed)
        xs[n], ys[n], us[n], vs[n] = x * scale, y * scale, u * scale, v * scale
    squares = inputs[:3].reshape(-1)
    for n in range(len(squares)):
        squares[n] = HALF * np.log(squares[n]) - ONE


@compiled
def _silu(values: Singles) -> None:
    flat = values.reshape(-1)
    for n in range(len(flat)):
        half = HALF * flat[n]
        flat[n] = half + half * _tanh(half)


@compiled
def _changes(outputs: Singles, pairs: Singles) -> None:
    """Turn the pairs' directions into their effects on the receiver's position and velocity."""
    for n in range(pairs.shape[1]):
        x, y, u, v, relation = pairs[0, n], pairs[1, n], pairs[2, n], pairs[3, n], pairs[4, n]
        size = TWO * outputs[0, n] - FOUR
        size = np.exp(THREE if size > THREE else size)
        pull = (outputs[1, n] + relation) * size
        push = (outputs[2, n] + outputs[5, n] * relation) * size
        drag = (outputs[3, n] + outputs[6, n] * relation) * size
        carry = (outputs[4, n] + outputs[7, n] * relation) * size
        du, dv = pull * x + drag * u, pull * y + drag * v
        pairs[0, n], pairs[1, n] = (
            push * x + carry * u + HALF * du,
            push * y + carry * v + HALF * dv,
        )
        pairs[2, n], pairs[3, n] = du, dv
