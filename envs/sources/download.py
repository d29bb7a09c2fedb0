"""Find real data on this machine, or download it."""

import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from shiftlab.core.errors import DataError
from shiftlab.core.files import cache_folder

MAX_NAMED = 8
"""A message names at most this many missing files."""


def user_folder(name: str) -> Path | None:
    """Return the folder of this name under `$SHIFTLAB_DATA`, if that is set."""
    root = os.environ.get("SHIFTLAB_DATA")
    return Path(root).expanduser().resolve() / name if root else None


def locate(folder: str, checksums: Mapping[str, str], base_url: str) -> dict[str, Path]:
    """Return the path of each file: under `$SHIFTLAB_DATA`, else cached, else downloaded.

    Files under `$SHIFTLAB_DATA` are the user's and are not verified. The others must match their
    SHA-256. A failed download raises a `DataError` that says where to put the files.
    """
    own = user_folder(folder)
    paths = {name: own / name for name in checksums if own and (own / name).is_file()}
    missing = [name for name in checksums if name not in paths]
    if not missing:
        return paths

    import pooch

    pooch.get_logger().setLevel("ERROR")
    cache = cache_folder(folder)
    try:
        for name in missing:
            path = cache / name
            pooch.retrieve(base_url + quote(name), checksums[name], path.name, path.parent)
            paths[name] = path
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if isinstance(error, ValueError) else type(error).__name__
        place = own or f"a folder named {folder}, and set SHIFTLAB_DATA to the folder above it"
        missing = [each for each in missing if each not in paths]
        files = ", ".join(missing)
        if len(missing) > MAX_NAMED:
            files = f"{name} and the other {len(missing) - 1} missing files of {base_url}"
        raise DataError(
            f"Could not download {base_url}{quote(name)} ({cause}).\nPut {files} in {place}."
        ) from error
    return paths
