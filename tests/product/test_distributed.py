"""Data-parallel training in real processes, against the same training in one."""

import pickle
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st
from support import prepared

from shiftlab.core.devices import repeatable
from shiftlab.core.distributed import SINGLE_PROCESS, DistributedContext
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.evaluation.scoring import score
from shiftlab.models.batch import Batch
from shiftlab.models.catalog import MODELS
from shiftlab.models.settings import Training
from shiftlab.training import trainer
from shiftlab.training.trainer import Trainer

KINDS = [kind for kind, entry in MODELS.items() if issubclass(entry.settings, Training)]
CASES = [(kind, {}) for kind in KINDS] + [("gcrl", {"style": 1}), ("erm", {"risk": "groupdro"})]
CASES += [("grin", {"deterministic": "both"})]  # unused weights
CASES += [("nri", {"burn_in": 2})]
# Batches of five scenes leave one over, so that in every third step a worker has none.
DOMAINS = [walkers([1, 9, 2, 2, 3, 14]), walkers([4, 1, 1, 6, 2], seed=1)]


def doubled(values):
    """In double precision, where Adam's division does not turn rounding into a difference."""
    tensors = {f.name: getattr(values, f.name) for f in fields(values)}
    floats = {n: v for n, v in tensors.items() if torch.is_tensor(v) and v.is_floating_point()}
    return replace(values, **{name: value.double() for name, value in floats.items()})


def outcomes(distributed, cases=CASES):
    batch, found = Batch.of(DOMAINS), []
    batch = replace(doubled(batch), past=doubled(batch.past))
    for kind, settings in cases:
        with repeatable(3):
            model = prepared(kind, DOMAINS, steps=6, batch=5, **settings).double()
            before = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
            losses = [
                s.loss
                for s in Trainer(model, batch, model.settings, distributed=distributed).run(2)
            ]
            update = torch.nn.utils.parameters_to_vector(model.parameters()).detach() - before
        scores = [
            score(model.diverse, part, 30, distributed=distributed) for part in batch.split(5)
        ]
        found.append((update.numpy(), losses, scores))
    return found


def run_rank(rank, size, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    Path(folder, str(rank)).write_bytes(pickle.dumps(outcomes(DistributedContext(rank, size))))
    dist.destroy_process_group()


@pytest.mark.slow
def test_two_workers_give_the_update_and_the_validation_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = torch.multiprocessing.spawn(run_rank, (2, tmp_path), nprocs=2, join=False)
    expected = outcomes(SINGLE_PROCESS)
    while not ranks.join():
        pass
    first, second = (pickle.loads(Path(str(rank)).read_bytes()) for rank in (0, 1))
    for case, alone, one, other in zip(CASES, expected, first, second, strict=True):
        assert np.array_equal(one[0], other[0]), case
        assert np.abs(alone[0]).max() > 1e-4, case
        assert np.abs(one[0] - alone[0]).max() < 1e-8, case
        assert one[1] == pytest.approx(alone[1], rel=1e-7), case
        for ours, theirs in zip(one[2], alone[2], strict=True):
            assert ours == pytest.approx(theirs, rel=1e-6), case


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gcrl", "grin", "dnri", "social-gan"])
def test_a_batch_in_micro_batches_gives_the_update_of_the_whole(kind, monkeypatch):
    whole = outcomes(SINGLE_PROCESS, [(kind, {})])[0]
    monkeypatch.setattr(trainer, "MAX_AGENTS_PER_PASS", 5)
    split = outcomes(SINGLE_PROCESS, [(kind, {})])[0]
    assert 0 < np.abs(split[0] - whole[0]).max() < 1e-8
    assert split[1] == pytest.approx(whole[1], rel=1e-7)


@pytest.mark.slow
@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.integers(2, 9))
def test_shards_cover_a_batch_evenly_and_draw_its_noise(sizes, size):
    def noise(batch):
        with repeatable():
            return batch.past.agent_noise(2), batch.past.scene_noise(3), torch.rand(())

    batch = Batch.of([walkers(sizes)])
    shards = [batch.shard_of(rank, size) for rank in range(size)]
    counted = [part for part, share in shards if share]
    assert sum(share for _, share in shards) == pytest.approx(1)
    assert torch.equal(torch.cat([part.future for part in counted]), batch.future)
    assert max(len(part.future) for part in counted) <= sum(sizes) / size + max(sizes)
    for kind in (0, 1):
        assert torch.equal(torch.cat([noise(part)[kind] for part in counted]), noise(batch)[kind])
    assert all(noise(part)[2] == noise(batch)[2] for part, _ in shards)
