"""A memory of one site's tracks, from which an agent's precedents are retrieved.

A remembered window is a position, the moves that led there, and as much of its future as has been
seen. An agent's precedents are the windows of other tracks that are nearest in position and move.
Windows are filed in a grid that wraps around, and each cell keeps its latest ones. That bounds the
memory and the time of a search, and a quiet corner is remembered for longer than a busy one.

Times are in steps here. Lengths are in paces, a pace being the training data's mean move.
"""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from shiftlab.envs.scenes import (
    PRECEDENT_SCALARS,
    PRECEDENT_VECTORS,
    Flags,
    Floats,
    Ints,
    Names,
    as_complex,
)

PRECEDENTS = 16
KNOTS = 4
"""A future is kept as the mean move up to each of this many evenly spaced steps."""
CELL, SIDE, CELL_WINDOWS = 8.5, 48, 512
"""A cell's width, the cells of a side, and their capacity."""
RADIUS = 2 * CELL
"""Of a search."""
MOVE_WEIGHT = 6.0
"""In a search, a difference in move counts as the distance that it makes in this many steps."""
OTHER_KIND, UNFINISHED = 25.0, 300.0
"""What another kind, and a future that is not whole, add to the squared distance."""
MIN_GAP, MAX_GAP = 0.931, 6.1
"""Samples of a track that are closer in time are skipped. A longer gap starts a new track."""
SLACK = 0.02
"""Keeps the rounding of times from deciding whether a whole number of steps has passed."""
MIN_MOVE = 1.5
"""A track files a window when it has moved so far, or else once in `predict` steps."""
MIN_FUTURE = 0.2
"""The share of its future after which a window is used."""
EARLIER = 7
"""How many samples back a window's earlier move starts."""
RECENT = 25.0
"""At this age, a precedent's recency is one half."""

KEY = np.dtype([("position", "c16"), ("move", "c8"), ("kind", "i4"), ("known", "f4")])
WINDOW = np.dtype([("track", "i8"), ("time", "f8"), ("earlier", "c8"), ("future", "c8", KNOTS)])
SAMPLE = np.dtype([("time", "f8"), ("position", "c16"), ("address", "i8")])
TRACK = np.dtype([("number", "i8"), ("samples", "i8"), ("filed", "f8"), ("filed_at", "c16")])
"""Adapted models and saved streams store these records by cell, so a change takes a migration."""
WIDTH = 2 * PRECEDENT_VECTORS + PRECEDENT_SCALARS


class Samples(NamedTuple):
    """N positions, in the order of time."""

    time: Floats
    slot: Ints
    """A small number that tells an agent from the others that are present."""
    position: Floats
    """[N, 2], in the data's unit."""
    kind: Ints
    """See `kind_codes`."""

    def where(self, rows: slice) -> Samples:
        return Samples(self.time[rows], self.slot[rows], self.position[rows], self.kind[rows])


class Queries(NamedTuple):
    """Q agents whose precedents are wanted, in the order of time."""

    time: Floats
    slot: Ints
    """As in `Samples`, or -1 for an agent that the memory has not seen."""
    history: Floats
    """[Q, O, 2], in the data's unit."""
    kind: Ints


class _Arrays(NamedTuple):
    block: Ints
    """[SIDE²]: each cell's row in the next three, or -1."""
    written: Ints
    keys: NDArray[Any]
    windows: NDArray[Any]
    tracks: NDArray[Any]
    """By slot."""
    recent: NDArray[Any]
    """By slot, a ring of the track's latest samples."""
    numbered: Ints
    """[1]: how many tracks there have been."""


def kind_codes(kinds: Names | None, count: int) -> Ints:
    """Return a number for each agent's kind, which is the same in every process."""
    if kinds is None:
        return np.zeros(count, np.int64)
    names, index = np.unique(kinds, return_inverse=True)
    return np.array([zlib.crc32(n.encode(errors="replace")) >> 1 for n in names], np.int64)[index]


class SiteMemory:
    """The latest windows in each part of a site.

    Args:
        pace: The training data's mean move in a step, in the data's unit.
        predict: The steps of a window's future.
    """

    def __init__(self, pace: float, predict: int) -> None:
        self.pace, self.predict = pace, predict
        self.clear()

    def __len__(self) -> int:
        return int(self._arrays.written.clip(max=CELL_WINDOWS).sum())

    def clear(self) -> None:
        ring = max(int(self.predict / MIN_GAP) + 3, EARLIER + 1)
        self._arrays = _Arrays(
            np.full(SIDE * SIDE, -1),
            np.zeros(0, np.int64),
            np.zeros((0, CELL_WINDOWS), KEY),
            np.zeros((0, CELL_WINDOWS), WINDOW),
            np.zeros(0, TRACK),
            np.zeros((0, ring), SAMPLE),
            np.zeros(1, np.int64),
        )

    def play(self, samples: Samples | None, queries: Queries | None = None) -> Floats:
        """Remember the samples, and answer each query from those up to its own time.

        Returns:
            [Q, PRECEDENTS, WIDTH], in half precision. See `Scenes.precedents`.
        """
        none, no_time = np.zeros(0, np.int64), np.zeros(0)
        samples = samples or Samples(no_time, none, np.zeros((0, 2)), none)
        queries = queries or Queries(no_time, none, np.zeros((0, 2, 2)), none)
        points, histories = self._points(samples.position), self._points(queries.history[:, -3:])
        self._allocate(points, 1 + max(int(a.slot.max(initial=0)) for a in (samples, queries)))
        found = np.zeros((len(histories), PRECEDENTS, WIDTH), np.float32)
        samples, queries = samples._replace(position=points), queries._replace(history=histories)
        _play(self._arrays, self.predict, samples, queries, found)
        return found.clip(-1e4, 1e4, out=found).astype(np.float16)

    def recall(self, history: Floats, kinds: Names | None) -> Floats:
        """Return the precedents of agents that it has not seen, from their histories [A, O, 2]."""
        count = len(history)
        queries = Queries(np.zeros(count), np.full(count, -1), history, kind_codes(kinds, count))
        return self.play(None, queries)

    def flows(self) -> tuple[Floats, Floats]:
        """Return the position and the move of each remembered window, [N, 2] in the data's unit."""
        keys = self._arrays.keys[self._filled()]
        position, move = (self.pace * keys[name] for name in ("position", "move"))
        return np.column_stack([position.real, position.imag]), np.c_[move.real, move.imag]

    def close(self) -> None:
        """End all tracks and make their windows old, so that another clock can follow."""
        arrays = self._arrays
        arrays.windows["time"] = -np.inf
        self._arrays = arrays._replace(tracks=arrays.tracks[:0], recent=arrays.recent[:0])

    def state(self) -> dict[str, NDArray[Any]]:
        """Return plain arrays from which `restore` makes an equal memory."""
        arrays, filled = self._arrays, self._filled()
        arrays = arrays._replace(keys=arrays.keys[filled], windows=arrays.windows[filled])
        return {name: np.frombuffer(a.tobytes(), np.uint8) for name, a in arrays._asdict().items()}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        empty = self._arrays
        found = _Arrays(*(state[n].view(a.dtype).copy() for n, a in empty._asdict().items()))
        keys, windows = (_grown(a[:0], len(found.written)) for a in (empty.keys, empty.windows))
        recent = found.recent.reshape(len(found.tracks), empty.recent.shape[1])
        self._arrays = found._replace(keys=keys, windows=windows, recent=recent)
        keys[self._filled()], windows[self._filled()] = found.keys, found.windows

    def _filled(self) -> Flags:
        return np.arange(CELL_WINDOWS) < self._arrays.written[:, None]

    def _points(self, positions: Floats) -> NDArray[Any]:
        return as_complex(positions) / self.pace

    def _allocate(self, positions: NDArray[np.complex128], slots: int) -> None:
        arrays = self._arrays
        if (blocks := _assign_blocks(arrays.block, positions)) > len(arrays.written):
            rows = min(2 * blocks, SIDE * SIDE)
            grown = {n: _grown(getattr(arrays, n), rows) for n in ("written", "keys", "windows")}
            arrays = arrays._replace(**grown)
        if slots > len(arrays.tracks):
            tracks, recent = _grown(arrays.tracks, 2 * slots), _grown(arrays.recent, 2 * slots)
            arrays = arrays._replace(tracks=tracks, recent=recent)
        self._arrays = arrays


def _grown(array: NDArray[Any], rows: int) -> NDArray[Any]:
    grown = np.zeros((rows, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


@njit(cache=True)
def _cell(position: complex) -> int:
    return int(position.real // CELL % SIDE) * SIDE + int(position.imag // CELL % SIDE)


@njit(cache=True)
def _square(vector: complex) -> float:
    return vector.real * vector.real + vector.imag * vector.imag


@njit(cache=True)
def _assign_blocks(block: Ints, positions: Any) -> int:
    """Give each new cell a row, and return how many rows are in use."""
    count = np.count_nonzero(block >= 0)
    for position in positions:
        cell = _cell(position)
        if block[cell] < 0:
            block[cell], count = count, count + 1
    return int(count)


@njit(cache=True)
def _remember(a: _Arrays, predict: int, time: float, slot: int, point: complex, kind: int) -> None:
    """Extend the futures of a track's windows to this sample, and file a window that ends here."""
    track, recent = a.tracks[slot], a.recent[slot]
    ring, count = len(recent), track["samples"]
    before, came_from = recent[(count - 1) % ring]["time"], recent[(count - 1) % ring]["position"]
    if count and time - before < MIN_GAP:
        return
    if not count or time - before > MAX_GAP:
        a.numbered[0] += 1
        track["number"], track["filed"], count = a.numbered[0], -np.inf, 0

    for back in range(1, min(count, ring) + 1):
        start = recent[(count - back) % ring]
        if start["address"] < 0:
            continue
        block, index = divmod(start["address"], CELL_WINDOWS)
        key, window = a.keys[block, index], a.windows[block, index]
        if window["track"] != track["number"] or window["time"] != start["time"]:
            continue  # a later window has taken its place
        for knot in range(KNOTS):
            ahead = predict * (knot + 1) / KNOTS
            if ahead > before - start["time"]:
                ahead = min(ahead, time - start["time"])
                share = (start["time"] + ahead - before) / (time - before)
                reached = came_from + share * (point - came_from)
                window["future"][knot] = (reached - start["position"]) / ahead
        key["known"] = min((time - start["time"] + SLACK) / predict, 1.0)

    address = -1
    moved = _square(point - track["filed_at"]) > MIN_MOVE**2
    if count and (moved or time - track["filed"] > predict + SLACK):
        block = a.block[_cell(point)]
        index = a.written[block] % CELL_WINDOWS
        key, window = a.keys[block, index], a.windows[block, index]
        near, far = recent[max(count - 2, 0) % ring], recent[max(count - EARLIER, 0) % ring]
        key["position"], key["kind"], key["known"] = point, kind, 0.0
        key["move"] = (point - near["position"]) / (time - near["time"])
        window["earlier"] = (point - far["position"]) / (time - far["time"])
        window["track"], window["time"] = track["number"], time
        track["filed"], track["filed_at"] = time, point
        address = block * CELL_WINDOWS + index
        a.written[block] += 1
    sample = recent[count % ring]
    sample["time"], sample["position"], sample["address"] = time, point, address
    track["samples"] = count + 1


@njit(cache=True)
def _cells_around(coordinate: float) -> tuple[tuple[int, float], ...]:
    """Return the cells within `RADIUS` along one axis, and how far each is, the nearest first."""
    below = coordinate % CELL
    return (0, 0.0), (-1, below), (1, CELL - below), (-2, CELL + below), (2, 2 * CELL - below)


@njit(cache=True)
def _search(a: _Arrays, own: int, point: complex, move: complex, kind: int) -> Ints:
    """Return the addresses of the nearest windows of different tracks, with -1 for none."""
    distances, worst = np.full(PRECEDENTS, np.inf), 0
    addresses, tracks = np.full(PRECEDENTS, -1), np.full(PRECEDENTS, -1)
    for across, gap_x in _cells_around(point.real):
        for up, gap_y in _cells_around(point.imag):
            block = a.block[_cell(point + CELL * complex(across, up))]
            if block < 0 or gap_x * gap_x + gap_y * gap_y >= min(distances[worst], RADIUS**2):
                continue
            keys, limit = a.keys[block], distances[worst]
            for index in range(min(a.written[block], CELL_WINDOWS)):
                key = keys[index]
                apart = _square(key["position"] - point)
                distance = apart + MOVE_WEIGHT**2 * _square(key["move"] - move)
                distance += OTHER_KIND * (key["kind"] != kind) + UNFINISHED * (key["known"] < 1)
                if distance >= limit or apart > RADIUS**2 or key["known"] < MIN_FUTURE:
                    continue
                track, place = a.windows[block, index]["track"], worst
                for rank in range(PRECEDENTS):
                    place = rank if tracks[rank] == track else place
                if track != own and distance < distances[place]:
                    distances[place], tracks[place] = distance, track
                    addresses[place] = block * CELL_WINDOWS + index
                    if place == worst:
                        worst = int(distances.argmax())
                        limit = distances[worst]
    return addresses[distances.argsort()]


@njit(cache=True)
def _describe(a: _Arrays, predict: int, queries: Queries, query: int, found: Floats) -> None:
    """Fill [PRECEDENTS, WIDTH] with one agent's precedents."""
    slot, history, kind = queries.slot[query], queries.history[query], queries.kind[query]
    point, move = history[-1], (history[-1] - history[0]) / (len(history) - 1)
    own = a.tracks[slot]["number"] if slot >= 0 else -1
    for rank, address in enumerate(_search(a, own, point, move, kind)):
        if address < 0:
            return
        block, index = divmod(address, CELL_WINDOWS)
        key, window, row = a.keys[block, index], a.windows[block, index], found[rank]
        vectors = row[:-PRECEDENT_SCALARS].view(np.complex64)
        vectors[0], vectors[1], vectors[2] = key["position"] - point, key["move"], window["earlier"]
        for knot in range(KNOTS):
            vectors[3 + knot] = window["future"][knot]
        age = queries.time[query] - window["time"]
        row[-4], row[-3] = RECENT / (RECENT + age), key["known"] < min((age - 2) / predict, 1)
        row[-2], row[-1] = key["kind"] != kind, key["known"]


@njit(cache=True)
def _play(a: _Arrays, predict: int, samples: Samples, queries: Queries, found: Floats) -> None:
    """Positions are complex here, and in paces."""
    query = 0
    for row, time in enumerate(samples.time):
        while query < len(found) and queries.time[query] < time:
            _describe(a, predict, queries, query, found[query])
            query += 1
        _remember(a, predict, time, samples.slot[row], samples.position[row], samples.kind[row])
    for late in range(query, len(found)):
        _describe(a, predict, queries, late, found[late])
