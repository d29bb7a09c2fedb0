"""The forms in which the API takes tracks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

OneTable = str | Path | pd.DataFrame | NDArray[Any]
Data = OneTable | Sequence[OneTable]


def as_tables(data: Data) -> list[OneTable]:
    return list(data) if isinstance(data, list | tuple) else [data]  # type: ignore[list-item]
