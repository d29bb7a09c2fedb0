"""Writing files whole or not at all, under names that stay names."""

from __future__ import annotations

import os
import re
from pathlib import Path


def write(path: Path, content: str | bytes) -> None:
    """Write a draft, which takes the place of `path` once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.unlink(missing_ok=True)
        with draft.open("wb") as file:
            file.write(as_bytes(content))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def file_name(text: str) -> str:
    """Return a single path component that stands for `text` and for no other text.

    >>> file_name("alpha=64"), file_name("../x")
    ('alpha=64', '%2E.%2Fx')
    """

    def escape(found: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="surrogatepass"))

    return re.sub(r"^[.-]|[^\w.,=+-]", escape, text)


def cache_folder(name: str) -> Path:
    import pooch

    return Path(pooch.os_cache("shiftlab")) / name
