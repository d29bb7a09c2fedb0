"""Adding a model's results to a run, and archiving them when a search finds better settings."""

import re
from dataclasses import replace

import pandas as pd

from shiftlab.metrics.significance import relative_mmd_p_value
from shiftlab.storage.run import Run
from shiftlab.storage.tables import Row

KEY = ["model", "seed", "domain"]


def store_scores(run: Run, results: list[Row], influences: list[Row], reference: str) -> list[Row]:
    """Store new results, and the MMD² p-values against `reference` that can now be computed.

    Returns the new rows. `results.csv` is written last, because it marks a model as done.
    """
    run.influences.update(influences)
    new = _mmd_by_key(run.results.frame(results))
    squared = _mmd_by_key(run.results.read()) | new
    table = run.influences.read().sort_values("block")
    blocks = {key: part.value.tolist() for key, part in table.groupby(KEY)}
    p_values: list[Row] = []
    for key, value in squared.items():
        other = (reference, *key[1:])
        comparable = other in squared and key in blocks and other in blocks
        if comparable and key != other and (key in new or other in new):
            p = relative_mmd_p_value(value - squared[other], blocks[key], blocks[other])
            p_values.append(dict(zip(KEY, key, strict=True), metric=f"mmd2_p@{reference}", value=p))
    run.results.update([*results, *p_values])
    return [*results, *p_values]


def _mmd_by_key(results: pd.DataFrame) -> dict[tuple[object, ...], float]:
    found = results[results.metric.isin(["mmd2", "mmd2@agent"])]
    return dict(zip(found[KEY].itertuples(index=False, name=None), found.value, strict=True))


def archive_results(run: Run, model: str, trial: int) -> str | None:
    """Move a model's results into `superseded/`. Return the folder, or None if it has no weights.

    Each part is copied before it is removed, and the weights are moved last, so a second call
    completes an interrupted one.
    """
    weights = list((run.path / "models" / model).glob("*.safetensors"))
    if not weights:
        return None
    archive = f"superseded/{model}-trial-{trial}"
    replays = run.replay, run.alarms
    for table in (*replays, run.adaptation, run.probes, run.curves, run.influences, run.results):
        rows = table.read()
        old = (rows.model == model) | rows.model.str.startswith(f"{model}@")
        if table is run.results:
            old |= rows.metric == f"mmd2_p@{model}"
        if old.any():
            replace(table, name=f"{archive}/{table.name}").update(rows[old])
            table.write(rows[~old])
    picture = re.compile(rf"{re.escape(model)}(%40.*)?-[a-z]+(-\d+)?\.png")
    pictures = [path for path in run.path.glob("pictures/*/*") if picture.fullmatch(path.name)]
    for path in (*pictures, *run.path.glob(f"adapted/*/{model}/*.safetensors"), *weights):
        run.store.write(run.path / archive / path.relative_to(run.path), path.read_bytes())
        run.store.remove(path)
    return archive
