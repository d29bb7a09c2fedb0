"""What was read from a user's files, and what was left out."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from shiftlab.envs.readers.conversion import RunUnits
from shiftlab.envs.scenes import Ints
from shiftlab.envs.sources.files import Files
from shiftlab.envs.tracks.windows import Windows
from shiftlab.metrics.groups import UNKNOWN

if TYPE_CHECKING:
    from shiftlab.envs.readers.recording import Recording


@dataclass(frozen=True)
class DataSummary:
    """The recordings of one domain, and the windows that were cut from them."""

    name: str
    files: Files
    recordings: list[Recording]
    units: RunUnits
    windows: Windows

    @cached_property
    def kinds(self) -> dict[str, int]:
        """The agents of each kind, the most common first. Empty if no file tells kinds."""
        counts = Counter[str]()
        if any(each.kinds is not None for each in self.recordings):
            for each in self.recordings:
                own = [""] * len(each.scene_of) if each.kinds is None else each.kinds.tolist()
                counts.update(kind or UNKNOWN for kind in own)
        return dict(counts.most_common())

    @cached_property
    def context(self) -> Ints:
        """[S]: the agents in each scene that lack a whole window, and so are not scored."""
        return self.windows.context_sizes()

    def counts(self) -> dict[str, Any]:
        return {
            "domain": self.name,
            "files": sum(each.files for each in self.recordings),
            "rows": sum(len(each.tracks.frame) for each in self.recordings),
            "agents": sum(len(each.scene_of) for each in self.recordings),
            "scenes": len(self.windows.sizes),
            "windows": len(self.windows.rows),
            "context": int(self.context.sum()),
            **self.windows.left_out,
            **{f"kind={kind}": count for kind, count in self.kinds.items()},
        }
