"""What was read from a user's files, and what was left out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shiftlab.envs.readers.conversion import RunUnits
from shiftlab.envs.sources.files import Files
from shiftlab.envs.tracks.windows import Windows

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

    def counts(self) -> dict[str, Any]:
        return {
            "domain": self.name,
            "files": sum(each.files for each in self.recordings),
            "rows": sum(len(each.tracks.frame) for each in self.recordings),
            "agents": sum(len(each.scene_of) for each in self.recordings),
            "scenes": len(self.windows.sizes),
            "windows": len(self.windows.rows),
            **self.windows.left_out,
        }
