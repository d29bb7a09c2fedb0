"""Saving and loading a model as one safetensors file."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors.torch import load, save

from shiftlab.config.checking import check_settings
from shiftlab.core.errors import DamagedRun, ShiftlabError
from shiftlab.core.files import BLANK_CHECKSUM, checksum_matches, with_checksum
from shiftlab.models.catalog import MODELS, Entry
from shiftlab.models.forecaster import Forecaster
from shiftlab.plugins.code import Code, is_trusted
from shiftlab.plugins.loading import entry_of
from shiftlab.storage import migrations
from shiftlab.storage.header import read_header, reading_weights
from shiftlab.storage.run import Run

ATTACHED = "attached/"
"""An array of `Forecaster.attachments` is stored as `attached/ATTACHMENT/NAME`."""


def dump_model(model: Forecaster, kind: str) -> bytes:
    header = {"kind": kind, "settings": asdict(model.settings), "shape": asdict(model.shape)}
    # Tensors are copied, because safetensors rejects tied weights.
    tensors = {
        migrations.stored_key(key) if kind in MODELS else key: tensor.cpu().contiguous().clone()
        for key, tensor in model.state_dict().items()
    }
    for attachment, arrays in model.attachments.items():
        for name, array in arrays.items():
            tensors[f"{ATTACHED}{attachment}/{name}"] = torch.from_numpy(array.copy())
    metadata = {"shiftlab": json.dumps({"checksum": BLANK_CHECKSUM, **header})}
    return with_checksum(save(tensors, metadata))


def load_model(
    path: Path, device: torch.device | str = "cpu", custom: Entry | None = None
) -> Forecaster:
    """Load a built-in or `custom` model in eval mode. No code from the file is executed."""
    header = read_header(path)
    with reading_weights(path):
        if not checksum_matches(content := path.read_bytes()):
            raise ValueError("its checksum does not match")
        entry = custom or MODELS[header["kind"]]
        values = migrations.completed(header["settings"], entry.settings)
        settings = check_settings(entry.settings, values)
        with torch.random.fork_rng(devices=[]):
            model = entry.model_class(settings, header["shape"])
        tensors = load(content)
        for key in [key for key in tensors if key.startswith(ATTACHED)]:
            _, attachment, name = key.split("/", 2)
            model.attachments.setdefault(attachment, {})[name] = tensors.pop(key).numpy()
        model.load_state_dict(migrations.state_for(model.state_dict(), tensors))
    return model.to(device).eval()


def open_model(run: Run, name: str, path: Path, device: torch.device | str = "cpu") -> Forecaster:
    """Load one of a run's models. A user's model is loaded only if its code is trusted."""
    plan, source = run.experiment.models[name], run.experiment.source
    shape = read_header(path)["shape"]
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
