"""Write the tutorial's files into the working directory: made-up people in three places."""

import numpy as np
import pandas as pd


def walk(seed, speed, turning, people=150, frames=900):
    """People enter at random, and walk along gentle curves for 25 to 60 frames."""
    rng, tracks = np.random.default_rng(seed), []
    for person in range(people):
        frame = rng.integers(frames) + np.arange(rng.integers(25, 60))
        heading = rng.uniform(0, 2 * np.pi) + rng.normal(turning, 0.06, len(frame)).cumsum()
        moves = rng.normal(speed, 0.05) * np.column_stack([np.cos(heading), np.sin(heading)])
        x, y = (rng.uniform(-10, 10, 2) + moves.cumsum(0)).T.round(3)
        tracks.append(pd.DataFrame({"frame": frame, "agent": f"P{person}", "x": x, "y": y}))
    return pd.concat(tracks).sort_values("frame", kind="stable")


walk(0, speed=0.4, turning=0).to_csv("plaza.csv", index=False)
walk(1, speed=0.55, turning=0).to_csv("station.csv", index=False)
walk(2, speed=0.45, turning=0.03).to_csv("campus.csv", index=False)
walk(3, speed=0.5, turning=-0.12).to_csv("rink.csv", index=False)
walk(4, speed=0.45, turning=0.03).query("188 <= frame <= 200").to_csv("live.csv", index=False)
