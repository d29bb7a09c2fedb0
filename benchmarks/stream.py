"""Time a stream's updates with a full memory, and follow its size over hours of traffic.

python benchmarks/stream.py RUN [MODEL [HOURS]]
"""

import sys
import time

import numpy as np
import psutil

import shiftlab
from shiftlab.envs.tracks.memory import Samples

AGENTS, STEP, LIFE = 50, 0.4, 60


def frames(seconds: float, rate: float, side: float, start: float = 0):
    """Yield 50 walkers on curves in a square. Each is replaced after `LIFE` steps."""
    rng, ids = np.random.default_rng(0), np.arange(AGENTS)
    points, headings = rng.uniform(0, side, (AGENTS, 2)) @ [1, 1j], rng.uniform(0, 7, AGENTS)
    ends = rng.uniform(0, LIFE * STEP, AGENTS)
    for now in np.arange(0, seconds, 1 / rate):
        count = (new := ends < now).sum()
        ids[new], ends[new] = ids[new] + AGENTS, now + LIFE * STEP
        points[new], headings[new] = (
            rng.uniform(0, side, (count, 2)) @ [1, 1j],
            rng.uniform(0, 7, count),
        )
        headings += 0.1 / rate + rng.normal(0, 0.1 / rate**0.5, AGENTS)
        points += 1.3 / rate * np.exp(1j * headings)
        yield start + now, ids.copy(), np.column_stack([points.real, points.imag])


def filled(predictor: shiftlab.Predictor, side: float):
    """Return a stream whose memory has been given over a million windows."""
    live, kinds = predictor.stream(), np.zeros(AGENTS, np.int64)
    for now, ids, positions in frames(22_000 * STEP, 1 / STEP, side):
        live.memory.play(Samples(np.full(AGENTS, now / STEP), ids % (2 * AGENTS), positions, kinds))
    live.memory.close()
    return live


def main() -> None:
    predictor = shiftlab.load(sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "gcrl")
    for side, rate in ((20, 2.5), (120, 2.5), (20, 25)):
        live, taken = filled(predictor, side), []
        for frame in frames(1500 / rate, rate, side):
            started = time.thread_time()
            live.update(*frame)
            taken.append(1000 * (time.thread_time() - started))
        median, slowest = np.percentile(taken[100:], [50, 99])
        print(
            f"{side} m wide, {rate} frames a second, {len(live.memory):,} windows held: "
            f"{median:.1f} ms, and {slowest:.1f} ms at the 99th percentile"
        )
    if hours := float(sys.argv[3]) if len(sys.argv) > 3 else 0:
        live = predictor.stream()
        for index, frame in enumerate(frames(hours * 3600, 1 / STEP, 120)):
            live.update(*frame)
            if index % 4500 == 100:
                size = psutil.Process().memory_info().rss / 1e6
                print(
                    f"{frame[0] / 3600:.1f} h: {size:.0f} MB, {len(live.alarms)} alarms", flush=True
                )


if __name__ == "__main__":
    main()
