"""Setting aside a model's results when a longer search has found better settings."""

from __future__ import annotations

import re
from dataclasses import replace

from shiftlab.storage.run import Run


def archive_results(run: Run, model: str, trial: int) -> str | None:
    """Move all that came from this trial's settings into a folder, and return its name.

    Each part is copied before it is removed, and the weights go last. So a second call completes
    one that was cut short.
    """
    weights = list((run.path / "models" / model).glob("*.safetensors"))
    if not weights:
        return None
    aside = f"superseded/{model}-trial-{trial}"
    for table in (run.adaptation, run.probes, run.curves, run.influences, run.results):
        rows = table.read()
        old = (rows.model == model) | rows.model.str.startswith(f"{model}@")
        if table is run.results:
            old |= rows.metric == f"mmd2_p@{model}"
        if old.any():
            replace(table, name=f"{aside}/{table.name}").add(rows[old])
            table.write(rows[~old])
    picture = re.compile(rf"{re.escape(model)}-[a-z]+(-\d+)?\.png")
    pictures = [path for path in run.path.glob("pictures/*/*") if picture.fullmatch(path.name)]
    for path in (*pictures, *run.path.glob(f"adapted/*/{model}/*.safetensors"), *weights):
        run.store.write(run.path / aside / path.relative_to(run.path), path.read_bytes())
        run.store.remove(path)
    return aside
