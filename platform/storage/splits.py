"""A sweep over several splits: a whole run for each, and tables that join theirs."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from shiftlab.envs.dataset import LATE
from shiftlab.storage import migrations
from shiftlab.storage.folder import Run

if TYPE_CHECKING:
    import pandas as pd

MEAN = "mean"
"""The place of rows that hold the mean over the splits."""


class Splits:
    def __init__(self, whole: Run) -> None:
        self.whole = whole

    @cached_property
    def runs(self) -> dict[str, Run]:
        """By held-out place. A run that has not begun does not exist yet."""
        places = self.whole.experiment.source.holdouts()
        folder, trusted = f"{self.whole.location}/splits", self.whole.trust_code
        return {place: Run(f"{folder}/{place}", trusted) for place in places}

    def gather(self) -> None:
        """Write the joined tables. The caller holds the lock on the whole."""
        import pandas as pd

        whole, runs = self.whole, self.runs
        if migrations.is_old(whole) and not all(
            migrations.is_old(r) for r in runs.values() if r.exists()
        ):
            migrations.upgrade(whole)  # or the new scores of a split would be read as old
        whole.results.write(self.with_means({p: run.results.read() for p, run in runs.items()}))
        adapted = self.joined({place: run.adaptation.read() for place, run in runs.items()})
        if len(adapted) or whole.adaptation.path.exists():
            whole.adaptation.write(adapted)
        trials = [
            pd.read_csv(path, dtype=str, keep_default_na=False).assign(holdout=place)
            for place, run in runs.items()
            if (path := run.path / "trials.csv").is_file()
        ]
        if trials:
            whole.store.write(whole.path / "trials.csv", pd.concat(trials).to_csv(index=False))

    def joined(self, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
        """Stack the splits' tables, with the held-out place in the name of every domain."""
        import pandas as pd

        def placed(place: str, names: pd.Series[str]) -> pd.Series[str]:
            return names.where(names.str.match(f"{place}({LATE})?(/|$)"), f"{place}/" + names)

        parts = [table.assign(domain=placed(p, table.domain)) for p, table in tables.items()]
        return pd.concat(parts, ignore_index=True)

    def with_means(self, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
        """Join results, and add the mean of each that every split has."""
        import pandas as pd

        joined = self.joined(tables)
        pooled = joined[~joined.metric.str.startswith("mmd2_p")]
        pooled = pooled.assign(domain=pooled.domain.str.replace(r"^\w+", MEAN, regex=True))
        groups = pooled.groupby(list(self.whole.results.key), sort=False).value
        means = groups.mean(skipna=False)[groups.size() == len(self.runs)].reset_index()
        return pd.concat([joined, means], ignore_index=True)
