"""Atomic writes, safe file names, checksums and the cache folder."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

BLANK_CHECKSUM = "sha256:" + "0" * 64
"""A placeholder for a safetensors header. The format itself checks only the tensors' lengths."""
_CHECKSUM = re.compile(rb"sha256:[0-9a-f]{64}")


def write(path: Path, content: str | bytes) -> None:
    """Write a file atomically: write a temporary file, sync it to disk, and rename it."""
    write_all({path: content})


def write_all(contents: Mapping[Path, str | bytes]) -> None:
    """As `write`, but no file is renamed until all are on disk."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = path.with_name(f".{path.name}.draft")
            drafts[path].unlink(missing_ok=True)
            with drafts[path].open("wb") as file:
                file.write(as_bytes(content))
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def file_name(text: str) -> str:
    """Escape `text` into a single path component. Different texts give different names.

    >>> file_name("alpha=64"), file_name("../x")
    ('alpha=64', '%2E.%2Fx')
    """

    def escape(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))

    return re.sub(r"^[.-]|[^\w.,=+-]", escape, text)


def cache_folder(name: str) -> Path:
    import pooch

    return Path(pooch.os_cache("shiftlab")) / name


def with_checksum(content: bytes) -> bytes:
    """Replace `BLANK_CHECKSUM` in a safetensors file by the file's hash."""
    digest = hashlib.sha256(content).hexdigest()
    return content.replace(BLANK_CHECKSUM.encode(), f"sha256:{digest}".encode(), 1)


def checksum_matches(content: bytes) -> bool:
    """Return whether a safetensors file matches its checksum. A file without one passes."""
    found = _CHECKSUM.search(content, 8, 8 + int.from_bytes(content[:8], "little") % 2**32)
    blank = BLANK_CHECKSUM.encode()
    return not found or with_checksum(content.replace(found[0], blank, 1)) == content
