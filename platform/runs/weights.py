"""A model as one safetensors file, with its kind, settings and shape in the header."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from shiftlab.errors import ShiftlabError
from shiftlab.models.catalog import MODELS
from shiftlab.models.forecaster import Forecaster, Shape


def dump_model(model: Forecaster, kind: str) -> bytes:
    header = {"kind": kind, "settings": model.settings.model_dump(), "shape": asdict(model.shape)}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    return save(tensors, {"shiftlab": json.dumps(header)})


def load_model(path: Path, device: torch.device | str = "cpu") -> Forecaster:
    """Rebuild a model for forecasting. No code from the file runs."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["shiftlab"])
        shape = Shape(**header["shape"] | {"channels": tuple(header["shape"]["channels"])})
        model = MODELS[header["kind"]].build(header["settings"], shape)
        model.load_state_dict(load_file(path))
    except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
        raise ShiftlabError(
            f"{path} is damaged ({error}). Delete it, and run the command that made it again"
        ) from error
    return model.to(device).eval()
