"""Error against the number of scenes that a model is adapted on."""

from __future__ import annotations

from pathlib import Path

from shiftlab.rendering.figures.canvas import panels, plain_log_axis, save
from shiftlab.storage.folder import Run


def save_curves(run: Run, model: str, domain: str) -> Path:
    """Plot all that the run has stored on one model in one domain, with a curve for each method."""
    table, best_of = run.adaptation.read(), run.experiment.source.best_of
    table = table[(table.model == model) & (table.domain == domain)]
    shots = sorted(table.shots.unique())
    captions = {
        "joint_ade": f"the new domain, best of {best_of}",
        "joint_ade@1": "the new domain, one forecast",
        "joint_ade@source": f"the training domains, best of {best_of}",
    }
    captions = {key: text for key, text in captions.items() if (table.metric == key).any()}
    title = f"{model}, adapted to {domain}: mean and standard error over seeds"
    figure, axes = panels(1, len(captions), title)
    for panel, (metric, caption) in zip(axes, captions.items(), strict=True):
        for index, method in enumerate(dict.fromkeys(["default", *table.method])):
            found = (
                table[(table.metric == metric) & (table.method == method)].groupby("shots").value
            )
            if len(found):
                means, errors = found.mean(), found.sem().fillna(0)
                places = [shots.index(count) + 0.03 * (index - 2.5) for count in means.index]
                style = f"C{index}{'osv^Dx'[index % 6]}-"
                panel.errorbar(places, means, errors, fmt=style, capsize=3, label=method)
        if (table.value[table.metric == metric] > 0).any():
            plain_log_axis(panel)
        panel.set_xticks(range(len(shots)), list(map(str, shots)))
        panel.set(title=caption, xlabel="scenes adapted on")
    axes[0].set_ylabel(f"joint ADE in {run.manifest['unit']}", parse_math=False)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    return save(run, figure, domain, f"{model}-adaptation")
