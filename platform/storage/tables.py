"""Long-form CSV tables, in which a key has one value."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.formulas import guarded, unguarded
from shiftlab.storage.store import Store

if TYPE_CHECKING:
    import pandas as pd

Row = Mapping[str, Any]


def rows(values: Mapping[str, float], **key: Any) -> list[Row]:
    """Return one row for each metric in `values`."""
    return [{**key, "metric": metric, "value": value} for metric, value in values.items()]


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    return _with_text(table, guarded).to_csv(index=False, na_rep="nan")


def _with_text(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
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
    """The columns before `value`."""
    domain_named: Callable[[str], str] | None = None
    """Gives the name under which a stored domain is read."""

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
            table = pd.read_csv(
                self.path,
                usecols=list(self._types),
                dtype=str,
                keep_default_na=False,
            ).astype(self._types)
        except ValueError as error:
            raise ShiftlabError(f"{self.path} is damaged: {error}") from None
        table = _with_text(table, unguarded)
        if self.domain_named:
            table[["domain"]] = _with_text(table[["domain"]], self.domain_named)
        return table

    def update(self, records: Sequence[Row]) -> None:
        self.add(self.frame(records))

    def add(self, rows: pd.DataFrame) -> None:
        """Add rows, in place of any with the same key."""
        import pandas as pd

        table = pd.concat([self.read(), rows]).drop_duplicates(list(self.key), keep="last")
        self.write(table.sort_values(["model", "seed"], kind="stable"))

    def write(self, table: pd.DataFrame) -> None:
        self.store.write(self.path, as_csv(table))

    @property
    def _types(self) -> dict[str, type]:
        return {
            name: int if name in ("seed", "shots", "block", "percent") else str for name in self.key
        } | {"value": float}
