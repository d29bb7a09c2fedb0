"""Recognise a column's role, unit and agent from its name."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product

_BRACKETS = re.compile(r"[(\[]([^()\[\]]*)[)\]]\s*$")
_SUFFIX = re.compile(r"(.+?)(?:[_ ]in[_ ]|[_ /,:.-]+|(?<=[a-z])(?=[A-Z]))([^\W\d_]+\.?|°)")
_ATTACHED_UNIT = re.compile(r"([xy])([cm]?m|ft|px)|(t|time|timestamp)([mun]?s|sec|seconds)")
_AXIS = re.compile(r"(?<![^\W\d_])[xyXY](?![^\W\d_])|(?<=[a-z])[XY](?![a-z])")
INTEGER = re.compile(r"^(-?\d+)[.,]0*$")
_NUMBERED = "|id|no|num|number|idx|index"
_BOX = "|bb|bbox|box"


def _combine(*parts: str) -> list[str]:
    """Return every concatenation of one alternative from each part, as in `a|b`."""
    return list(map("".join, product(*(part.split("|") for part in parts))))


def _coordinate(axis: str) -> list[str]:
    words = _combine("pos|position|center|centre|local|global|world|coord|coordinate|loc|est|c")
    return [axis, *(name for word in words for name in (word + axis, axis + word))]


LONGITUDE, LATITUDE = ["longitude", "lon", "lng", "long"], ["latitude", "lat"]
ALIASES = {
    "frame": [*_combine("frame|step|timestep|tick", _NUMBERED), "f", "fr"],
    "time": ["time", "timestamp", "t", "seconds", "datetime"],
    "agent": [
        *_combine("agent|track|ped|pedestrian|person|player|particle", _NUMBERED),
        *("objectid", "objid", "vehicleid", "nodeid", "trajectoryid", "trajid", "trackerid"),
        *("pid", "id", "p"),
    ],
    "x": [*_coordinate("x"), "easting"],
    "y": [*_coordinate("y"), "northing"],
    "scene": [*_combine("scene|episode|scenario|recording", _NUMBERED), "caseid", "playid"],
    "width": _combine(_BOX, "width|w"),
    "height": _combine(_BOX, "height|h"),
}
"""The default column names of each role, in order of priority."""
OTHER_TIMES = ["elapsed", "elapsedtime", "milliseconds", "minutes", "hours", "date"]
"""Names that mean the time only in a table without frames."""
SCENE_GROUPS = [*_combine("game|video|clip|trial", _NUMBERED), "matchid", "period"]
"""Columns within whose values the scene or frame numbers may restart."""
_KIND = "agent|object|", "kind|class|label|type|category"
KINDS = [*_combine(*_KIND, "name|"), *_combine(*_KIND, "id")]
"""The default names of the column of kinds, in order of priority."""
AGENT_GROUPS = [*KINDS, *_combine("|agent|object", "team", "|name|id")]
"""Columns within whose values the ids may restart."""
EDGES = {
    "x": ([*_combine(_BOX, "xmin|left|x1|xtl"), "bboxx"], _combine(_BOX, "xmax|right|x2|xbr")),
    "y": ([*_combine(_BOX, "ymin|top|y1|ytl"), "bboxy"], _combine(_BOX, "ymax|bottom|y2|ybr")),
}
"""The low and the high edge of a box."""
_KNOWN = set(LONGITUDE + LATITUDE).union(
    *(names for role, names in ALIASES.items() if role not in ("width", "height")),
    *(low for low, _ in EDGES.values()),
)


@lru_cache(1024)
def normalize(name: str) -> str:
    """Return a column's name in lower case, without punctuation or a unit in brackets.

    >>> normalize("Frame ID"), normalize("pos_x [m]")
    ('frameid', 'posx')
    """
    return re.sub(r"[\W_]", "", _BRACKETS.sub("", name).casefold()) or name


def normalize_kind(text: str | None) -> str:
    """Return a kind in lower case, without quotes or extra spaces.

    >>> normalize_kind(' "Golf  Cart" '), normalize_kind("1.0"), normalize_kind(None)
    ('golf cart', '1', '')
    """
    return INTEGER.sub(r"\1", " ".join((text or "").lower().split()).strip("\"' "))


@lru_cache(1024)
def split_unit(name: str) -> tuple[str, str]:
    """Split a column's name into a normalised name and the word that may be its unit.

    >>> [split_unit(name) for name in ("x (ft)", "x/cm", "timeMs", "x in feet", "pos_x")]
    [('x', 'ft'), ('x', 'cm'), ('time', 'Ms'), ('x', 'feet'), ('posx', '')]
    """
    if found := _BRACKETS.search(name):
        return normalize(name), found[1].strip().removeprefix("in ")
    if normalize(name) in _KNOWN:
        return normalize(name), ""
    if found := _SUFFIX.fullmatch(name.strip()):
        return normalize(found[1]), found[2]
    if found := _ATTACHED_UNIT.fullmatch(normalize(name)):
        return found[1] or found[3], found[2] or found[4]
    return normalize(name), ""


def known_names(cells: Sequence[str], others: Iterable[str] = ()) -> int:
    """Count the known column names in a row, including `others`. Wide headers count extra."""
    known = _KNOWN | set(map(normalize, others))
    found = {normalize(cell) for cell in cells if {normalize(cell), split_unit(cell)[0]} & known}
    return len(found) + 3 * (bool(found) and len(xy_columns(cells)) > 1)


def xy_columns(names: Sequence[str]) -> dict[str, tuple[int, int]]:
    """Return the x and y columns of each agent in a wide table.

    >>> xy_columns(["frame", "P1_x", "P1_y", "P1_vel_x", "P1_vel_y", "ballX", "ballY", "x2", "y2"])
    {'P1': (1, 2), 'ball': (5, 6), '2': (7, 8)}
    """
    found: dict[str, dict[str, int]] = {}
    for index, name in enumerate(names):
        name = _BRACKETS.sub("", name)
        if axes := list(_AXIS.finditer(name)):
            halves = name[: axes[-1].start()], name[axes[-1].end() :]
            agent = "_".join(filter(None, (half.strip(" _./:-") for half in halves)))
            found.setdefault(agent, {})[axes[-1][0].lower()] = index
    pairs = {agent: (own["x"], own["y"]) for agent, own in found.items() if len(own) == 2}

    def extends_another(agent: str) -> bool:
        stem = re.sub(r"[_. -]\D+$", "", agent)
        return stem != agent and stem in pairs

    return {agent: own for agent, own in pairs.items() if agent and not extends_another(agent)}
