"""The source of a user's model, as a value that can be stored and sent. Reading it runs nothing."""

from __future__ import annotations

import ast
import hashlib
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shiftlab.core.errors import ShiftlabError

LARGEST_CODE = 10 * 2**20
REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")


@dataclass(frozen=True)
class Code:
    file: str
    name: str
    """The class."""
    sources: tuple[tuple[str, bytes], ...]
    """The file, and the modules and packages beside it that it imports, by relative path."""

    @classmethod
    def read(cls, reference: object) -> Code:
        if not (parts := isinstance(reference, str) and REFERENCE.fullmatch(reference)):
            raise ShiftlabError(f"{reference!r:.80} should be like my_file.py:MyModel")
        path = Path(parts["file"])
        if not path.is_file():
            raise ShiftlabError(f"There is no file {path}, from which {parts['name']} should come")
        sources: dict[str, bytes] = {}
        waiting, room = [path], LARGEST_CODE
        while waiting:
            name = (file := waiting.pop()).relative_to(path.parent).as_posix()
            if name not in sources:
                if (room := room - file.stat().st_size) < 0:
                    raise ShiftlabError(f"{path} and its imports have over {LARGEST_CODE:,} bytes")
                sources[name] = file.read_bytes()
                waiting += _imported(file, sources[name], path.parent)
        return cls(path.name, parts["name"], tuple(sorted(sources.items())))

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.sources).encode()).hexdigest()

    @property
    def folder(self) -> str:
        """Where a run keeps it. Changed code is thus a change of settings."""
        return f"code/{self.digest[:12]}"

    def __str__(self) -> str:
        return f"{self.folder}/{self.file}:{self.name}"


def _imported(file: Path, source: bytes, folder: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) else ""
        raise ShiftlabError(f"{file}{line}: {getattr(error, 'msg', error)}") from None
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    for parts in (name.split(".") for name in names):
        if parts[0] in ("shiftlab", *sys.stdlib_module_names):
            continue
        if (folder / parts[0] / "__init__.py").is_file():
            yield from (folder / parts[0]).rglob("*.py")
        elif (module := folder.joinpath(*parts).with_suffix(".py")).is_file():
            yield module
