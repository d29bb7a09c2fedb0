"""A checksum inside a safetensors file, whose format checks only the lengths of its tensors."""

from __future__ import annotations

import hashlib
import re

BLANK = "sha256:" + "0" * 64
"""Put this into the header, and `with_checksum` fills it in."""
_CHECKSUM = re.compile(rb"sha256:[0-9a-f]{64}")


def with_checksum(content: bytes) -> bytes:
    digest = hashlib.sha256(content).hexdigest()
    return content.replace(BLANK.encode(), f"sha256:{digest}".encode(), 1)


def is_whole(content: bytes) -> bool:
    """Tell whether a file is as it was written. One without a checksum passes."""
    found = _CHECKSUM.search(content, 8, 8 + int.from_bytes(content[:8], "little") % 2**32)
    return not found or with_checksum(content.replace(found[0], BLANK.encode(), 1)) == content
