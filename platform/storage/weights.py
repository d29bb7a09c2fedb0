"""A model as one safetensors file, with its kind, settings and shape in the header."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors.torch import load, save

from shiftlab.config.checking import check_settings
from shiftlab.core.checksums import BLANK, is_whole, with_checksum
from shiftlab.core.errors import DamagedRun, ShiftlabError
from shiftlab.models.catalog import MODELS, Entry
from shiftlab.models.forecaster import Forecaster
from shiftlab.plugins.code import Code
from shiftlab.plugins.importing import entry_of
from shiftlab.plugins.trust import is_trusted
from shiftlab.storage import migrations
from shiftlab.storage.header import read_header, reading_weights, stored_shape
from shiftlab.storage.run import Run


def dump_model(model: Forecaster, kind: str) -> bytes:
    header = {"kind": kind, "settings": asdict(model.settings), "shape": asdict(model.shape)}
    # Tensors are copied, as the format refuses tied weights.
    tensors = {
        migrations.stored_key(key) if kind in MODELS else key: tensor.cpu().contiguous().clone()
        for key, tensor in model.state_dict().items()
    }
    return with_checksum(save(tensors, {"shiftlab": json.dumps({"checksum": BLANK, **header})}))


def load_model(
    path: Path, device: torch.device | str = "cpu", own: Entry | None = None
) -> Forecaster:
    """Rebuild a built-in model, or a user's `own`, for forecasting. No code from the file runs."""
    with reading_weights(path):
        header = read_header(path)
        if not is_whole(content := path.read_bytes()):
            raise ValueError("its checksum does not match")
        entry = own or MODELS[header["kind"]]
        settings = check_settings(entry.settings, header["settings"])
        with torch.random.fork_rng(devices=[]):
            model = entry.model_class(settings, header["shape"])
        model.load_state_dict(migrations.state_for(model.state_dict(), load(content)))
    return model.to(device).eval()


def open_model(run: Run, name: str, path: Path, device: torch.device | str = "cpu") -> Forecaster:
    """Load weights of one of a run's models. A user's own runs its code, if that is trusted."""
    plan, source, shape = run.experiment.models[name], run.experiment.source, stored_shape(path)
    if (shape.observe, shape.predict) != (source.observe, source.predict):
        raise DamagedRun(
            f"{run}/settings.yaml was edited: its models see {shape.observe} steps and forecast "
            f"{shape.predict}. Restore it. For other settings, start a new run"
        )
    if plan.kind in MODELS:
        return load_model(path, device)
    code = Code.read(str(run.path / plan.kind))
    if not (run.trust_code or is_trusted(code, run.path)):
        raise ShiftlabError(
            f"{name} would run the code in {run}/{plan.kind.rpartition(':')[0]}, which you have "
            "not trained into this folder yourself. Read it, and then allow it with --trust-code "
            "(in Python, trust_code=True)"
        )
    return load_model(path, device, entry_of(code))
