"""Regions as GeoJSON, with the ids, frames and coordinates of their input table."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shiftlab.envs.readers.conversion import Conversion
from shiftlab.envs.scenes import Floats
from shiftlab.forecasting.forecasts import Forecasts

if TYPE_CHECKING:
    from shiftlab.uncertainty.regions import Regions

DIGITS = 6
"""Corners are rounded to about this many digits of their ring's size."""


def geojson(found: Forecasts, regions: Regions, coverage: float) -> str:
    """Return a FeatureCollection with a MultiPolygon for each agent and step, one to a line."""
    features = (
        json.dumps(each, separators=(",", ":"), default=_text)
        for each in _features(found, regions, coverage)
    )
    return '{"type":"FeatureCollection","features":[\n' + ",\n".join(features) + "\n]}\n"


def _features(found: Forecasts, regions: Regions, coverage: float) -> Iterator[dict[str, Any]]:
    recording, conversion = found.recording, found.conversion
    scenes = found.pasts.moments.names.take(found.moments).to_pylist()
    agents = recording.agent_names.take(found.agents).to_pylist()
    frames = recording.clock.zoned(found.frames()[found.moments].ravel())
    unit_area = abs(conversion.factor**2 * conversion.y_factor)
    cells = zip(np.ndindex(regions.mixture.shape), pa.array(frames).to_pylist(), strict=True)
    for (agent, step), frame in cells:
        parts = regions.polygons(agent, step)
        area = sum(_signed_area(ring) for part in parts for ring in part) / unit_area
        yield {
            "type": "Feature",
            "properties": {
                "scene": scenes[agent],
                "agent": agents[agent],
                "frame": frame,
                "coverage": coverage,
                "area": float(f"{area:.4g}"),
            },
            "geometry": {
                "type": "MultiPolygon",
                "coordinates": [_in_file(part, conversion) for part in parts],
            },
        }


def _in_file(rings: list[Floats], conversion: Conversion) -> list[Any]:
    """Convert a polygon to the file's coordinates. Its outline stays anticlockwise."""
    rings = [conversion.to_file(ring) for ring in rings]
    if conversion.origin:  # longitudes go on past 180°, so that a ring never spans the globe
        for ring in rings:
            ring[:, 0] -= 360 * np.round((ring[:, 0] - rings[0][0, 0]) / 360)
    direction, found = 1 if _signed_area(rings[0]) > 0 else -1, []
    for ring in rings:
        decimals = DIGITS - math.ceil(math.log10(np.ptp(ring, axis=0).min() + 1e-9))
        found.append(ring[::direction].round(decimals).tolist())
    return found


def _signed_area(ring: Floats) -> float:
    """Return the area within a closed ring [N, 2], which is negative if it runs clockwise."""
    x, y = (ring - ring[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def _text(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)
