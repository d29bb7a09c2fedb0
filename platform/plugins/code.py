"""The source code of a user's model, and whether it is trusted. Nothing here executes it.

Code stored in a run is trusted if this user has trained the same code into the same folder. That
is recorded in the user's cache, so a run folder from elsewhere cannot mark its own code as trusted.
"""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.files import cache_folder, write

MAX_BYTES = 10 * 2**20
REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")


@dataclass(frozen=True)
class Code:
    """A model's source files, which can be stored in a run and sent to workers."""

    file: str
    name: str
    """The name of the model's class."""
    sources: tuple[tuple[str, bytes], ...]
    """The file, and the modules and packages beside it that it imports, by relative path."""

    @classmethod
    def read(cls, reference: object) -> Self:
        """Read `FILE.py:CLASS` and the local modules that it imports."""
        if not (parts := isinstance(reference, str) and REFERENCE.fullmatch(reference)):
            raise ShiftlabError(f"{reference!r:.80} should be like my_file.py:MyModel")
        path = Path(parts["file"])
        if not path.is_file():
            raise ShiftlabError(f"There is no file {path}, from which {parts['name']} should come")
        sources: dict[str, bytes] = {}
        pending, budget = [path], MAX_BYTES
        while pending:
            name = (file := pending.pop()).relative_to(path.parent).as_posix()
            if name not in sources:
                if (budget := budget - file.stat().st_size) < 0:
                    raise ShiftlabError(f"{path} and its imports have over {MAX_BYTES:,} bytes")
                sources[name] = file.read_bytes()
                pending += _local_imports(file, sources[name], path.parent)
        return cls(path.name, parts["name"], tuple(sorted(sources.items())))

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.sources).encode()).hexdigest()

    @property
    def folder(self) -> str:
        """Its folder inside a run. The name has the hash, so changed code changes the settings."""
        return f"code/{self.digest[:12]}"

    def __str__(self) -> str:
        return f"{self.folder}/{self.file}:{self.name}"


def _local_imports(file: Path, source: bytes, folder: Path) -> Iterator[Path]:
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


def trust(code: Code, run: Path) -> None:
    with suppress(OSError):  # later commands then need --trust-code
        write(_trust_marker(code, run), b"")


def is_trusted(code: Code, run: Path) -> bool:
    return _trust_marker(code, run).is_file()


def _trust_marker(code: Code, run: Path) -> Path:
    key = os.fsencode(f"{code.digest} {code.file} {code.name} {run.resolve()}")
    return cache_folder("trusted") / hashlib.sha256(key).hexdigest()
