"""The files of a published data set, and what to tell the user if one is damaged."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import quote

from shiftlab.core.errors import DataError
from shiftlab.core.logging import log
from shiftlab.envs.readers.published import read_columns
from shiftlab.envs.sources.download import locate
from shiftlab.envs.tracks.timeline import Tracks

GITHUB = "https://raw.githubusercontent.com/"
CHECKSUMS = Path(__file__).with_name("checksums.txt")
"""The output of `sha256sum` for the published files, run in `$SHIFTLAB_DATA`."""


@dataclass(frozen=True)
class DataFolder:
    """A data set's files by their published names. Two are equal if the files' contents are."""

    url: str
    paths: Mapping[str, Path] = field(compare=False)
    digests: tuple[tuple[str, str], ...]
    changed: tuple[str, ...]
    """The names of the files that differ from the published ones."""

    @classmethod
    def find(cls, folder: str, url: str, checksums: Mapping[str, str] | None = None) -> Self:
        """Locate or download the files. By default they are the folder's in `CHECKSUMS`."""
        checksums = checksums or checksums_of(folder)
        paths = locate(folder, checksums, url)
        digests = tuple((name, _digest(paths[name])) for name in checksums)
        changed = tuple(name for name, digest in digests if digest != checksums[name])
        return cls(url, paths, digests, changed)

    def names(self, pattern: str) -> list[str]:
        return sorted(name for name in self.paths if PurePosixPath(name).match(pattern))

    def read[T](self, name: str, reader: Callable[..., T], *arguments: str) -> T:
        """Apply `reader` to a file's path. If that raises a `ValueError`, say what to do."""
        try:
            return reader(self.paths[name], *arguments)
        except ValueError as error:
            problem = f"{self.paths[name]} is damaged: {error}."
            raise DataError(f"{problem}\n{self._remedy(name)}") from error

    def tracks(self, name: str, columns: str) -> Tracks:
        return self.read(name, read_columns, columns)

    def warn_of_changes(self) -> None:
        """Report files that can be read but are not the published ones, such as truncated ones."""
        if self.changed:
            name, *others = self.changed
            more = f" So may {len(others)} more of this data set." if others else ""
            log.warning(
                f"{self.paths[name]} is not the published file, and may be truncated.{more} "
                f"{self._remedy(name)}"
            )

    def _remedy(self, name: str) -> str:
        return f"Put {self.url}{quote(name)} in its place, or delete it to have it downloaded."


def checksums_of(folder: str) -> dict[str, str]:
    rows = (line.partition(f"  {folder}/") for line in CHECKSUMS.read_text().splitlines())
    return {name: checksum for checksum, _, name in rows if name}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
