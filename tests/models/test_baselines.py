"""What defines each baseline."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import prepared, trained

from shiftlab.adaptation.adapter import Adapter
from shiftlab.core.devices import repeatable
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.evaluation.scoring import score
from shiftlab.models.baselines.modular import TEMPERATURE, contrastive_loss
from shiftlab.models.batch import Batch
from shiftlab.models.layers import recurrent
from shiftlab.testing import forecast

SCENES = walkers([3, 1, 5])


@pytest.mark.parametrize("kind", ["stgat", "counterfactual"])
def test_the_decoder_is_that_of_the_equations_with_noise_that_a_scene_shares(kind, monkeypatch):
    monkeypatch.setattr(recurrent, "CHUNK_ROWS", 8)
    model, past = prepared(kind, [SCENES]), Batch.of([SCENES]).past
    cell = torch.nn.LSTMCell(2, 80)
    cell.load_state_dict({k[:-3]: v for k, v in model.decoder.lstm.state_dict().items()})
    with repeatable(), torch.no_grad():
        noise = torch.randn(3, 1, 16).repeat_interleave(torch.tensor([3, 1, 5]), 0)[:, 0]
        moves = past.positions.diff(dim=1, prepend=past.positions[:, :1]) / model.normalizer.unit
        own, others = model.encoder(moves, past).chunk(2, dim=1)
        real = torch.cat([own, others, noise], 1), torch.zeros(9, 80)
        blank = torch.cat([0 * own, others, noise], 1), torch.zeros(9, 80)
        move, track = moves[:, -1], [past.positions[:, -1]]
        for _ in range(12):
            real, blank = cell(move, real), cell(move, blank)
            move = model.decoder.out(real[0] - blank[0] * (kind == "counterfactual"))
            track.append(track[-1] + move * model.normalizer.unit)
    assert torch.allclose(forecast(model, SCENES, k=1)[0], torch.stack(track[1:], 1), atol=1e-4)


def test_stgats_loss_is_each_scenes_best_of_k():
    model, batch = prepared("stgat", [SCENES], k=6), Batch.of([SCENES])
    with repeatable():
        found = model.loss(batch).per_scene
    gaps = (forecast(model, SCENES, k=6) - batch.future) / model.normalizer.unit
    errors = gaps.diff(dim=2, prepend=0 * gaps[:, :, :1]).square().sum(-1).mean(-1)
    expected = [part.mean(1).min().item() for part in errors.split([3, 1, 5], dim=1)]
    assert found.tolist() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("kind", ["stgat", "modular"])
def test_feet_give_the_forecasts_of_metres(kind):
    found = []
    for scale in (1, 3.28):
        scenes = replace(SCENES, positions=scale * SCENES.positions)
        with repeatable():
            found.append(forecast(trained(kind, [scenes], steps=3, lr=1e-3), scenes) / scale)
    assert torch.allclose(*found, atol=1e-3)


def test_the_contrastive_loss_is_that_of_a_plain_loop():
    codes = torch.randn(3, 4, 5)
    points, terms = torch.nn.functional.normalize(codes.flatten(0, 1), dim=1), []
    for i in range(12):
        exps = {j: (points[i] @ points[j] / TEMPERATURE).exp() for j in range(12) if j != i}
        terms += [-(exps[j] / sum(exps.values())).log() for j in exps if j // 4 == i // 4]
    assert contrastive_loss(codes).item() == pytest.approx(np.mean(terms), rel=1e-4)


def drifting(drift, seed):
    """Nothing in the past tells the drift, which sets in with the future."""
    scenes = walkers([2] * 100, seed)
    scenes.positions[:, 8:, 0] += drift * np.arange(1, 13)
    return scenes


@pytest.mark.slow
def test_modular_takes_a_style_from_examples_and_adapts_its_modulator_alone():
    with repeatable():
        model = trained("modular", [drifting(-0.3, 0), drifting(0.3, 1)], steps=400)
    test, told = Batch.of([drifting(0.3, 2)]), copy.deepcopy(model)
    told.calibrate(Batch.of([drifting(0.3, 3)]))
    before, after = (score(each.sample, test, 1)["ade"] for each in (model, told))
    assert after < 0.5 * before

    adapted = Adapter(model, 1, torch.device("cpu")).adapt(drifting(0.6, 4), "default").model
    pairs = zip(model.named_parameters(), adapted.parameters(), strict=True)
    changed = {name.partition(".")[0] for (name, old), new in pairs if not torch.equal(old, new)}
    assert changed == {"modulator"}
