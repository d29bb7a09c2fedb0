"""Long-form CSV tables with one value for each key."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.text import escape_formula, unescape_formula
from shiftlab.storage.store import Store

if TYPE_CHECKING:
    import pandas as pd

Row = Mapping[str, Any]
_NUMERIC: dict[str, type] = {
    **dict.fromkeys(("seed", "shots", "block", "percent", "recording", "stale"), int),
    **dict.fromkeys(("value", "second", "time"), float),
}


def rows(values: Mapping[str, float], **key: Any) -> list[Row]:
    """Return one row for each metric in `values`."""
    return [{**key, "metric": metric, "value": value} for metric, value in values.items()]


def as_csv(table: pd.DataFrame) -> str:
    """Return a table as CSV, with text that looks like a spreadsheet formula escaped."""
    return _map_text(table, escape_formula).to_csv(index=False, na_rep="nan")


def _map_text(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    for name in table.select_dtypes(exclude="number"):
        texts = (text for text in table[name].unique() if isinstance(text, str))
        if changed := {text: new for text in texts if (new := change(text)) != text}:
            table = table.replace({name: changed})
    return table


@dataclass(frozen=True)
class ResultTable:
    store: Store
    name: str
    key: tuple[str, ...]
    """The columns before the `values`."""
    rename_domain: Callable[[str], str] | None = None
    """Applied to the column `domain` when the table is read."""
    values: tuple[str, ...] = ("value",)

    @property
    def path(self) -> Path:
        return self.store.path / self.name

    def frame(self, records: Sequence[Row]) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(list(records), columns=list(self._types)).astype(self._types)

    def read(self) -> pd.DataFrame:
        import pandas as pd

        if not self.path.is_file():
            return self.frame([])
        try:
            raw = pd.read_csv(self.path, usecols=[*self._types], dtype=str, keep_default_na=False)
            table = _map_text(raw.astype(self._types), unescape_formula)
        except ValueError as error:
            raise ShiftlabError(f"{self.path} is damaged: {error}") from None
        if self.rename_domain:
            table[["domain"]] = _map_text(table[["domain"]], self.rename_domain)
        return table

    def update(self, records: Sequence[Row] | pd.DataFrame) -> None:
        """Add rows, replacing any with the same key."""
        import pandas as pd

        rows = records if isinstance(records, pd.DataFrame) else self.frame(records)
        table = pd.concat([self.read(), rows]).drop_duplicates(list(self.key), keep="last")
        self.write(table.sort_values(["model", "seed"], kind="stable"))

    def write(self, table: pd.DataFrame) -> None:
        self.store.write(self.path, as_csv(table))

    @property
    def _types(self) -> dict[str, type]:
        return {name: _NUMERIC.get(name, str) for name in (*self.key, *self.values)}
