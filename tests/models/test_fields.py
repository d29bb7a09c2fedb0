"""A field that is declared once survives every operation on scenes and batches."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from shiftlab.core.errors import DataError
from shiftlab.core.fields import by_agent, by_scene, shared
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.models import batch as module
from shiftlab.models.batch import Batch, Past


class RichScenes(Scenes):
    team: np.ndarray | None = by_agent(default=None)
    visible: np.ndarray | None = by_agent(default=None, timed=True)
    weather: np.ndarray | None = by_scene(default=None)
    city: str = shared(default="Bern")


class RichPast(Past):
    team: torch.Tensor | None = by_agent(default=None)
    visible: torch.Tensor | None = by_agent(default=None)
    weather: np.ndarray | None = by_scene(default=None)
    city: str = shared(default="")


class RichBatch(Batch):
    visible: torch.Tensor | None = by_agent(default=None)


scene_sizes = st.lists(st.integers(1, 5), min_size=1, max_size=6)


def rich(sizes, seed=0):
    """Each new field follows from the features, so that a row out of place shows."""
    scenes = walkers(sizes, seed)
    team = np.random.default_rng(seed).integers(0, 999, scenes.agents)
    scenes = scenes.with_channel("team", np.repeat(team[:, None], 8, axis=1))
    firsts = np.cumsum(sizes) - sizes
    return RichScenes(**vars(scenes), team=team, visible=visible_of(team), weather=team[firsts] / 2)


def visible_of(team):
    return (team[:, None] + np.arange(20)) % 3 == 0


def batch_of(*domains):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "Past", RichPast)
        return RichBatch.of(domains)


def assert_aligned(record, visible):
    team = np.asarray(record.features[:, 0, 0]).astype(int)
    assert record.team.tolist() == team.tolist()
    assert visible.tolist() == visible_of(team).tolist()
    assert record.weather.tolist() == (team[np.cumsum(record.sizes) - record.sizes] / 2).tolist()
    assert record.city == "Bern"


@given(scene_sizes, scene_sizes, st.data())
def test_new_fields_stay_with_their_agents_and_scenes(first, second, data):
    domains = rich(first), rich(second, seed=1)
    scenes, batch = Scenes.concatenate(domains), batch_of(*domains)
    chosen = np.array(data.draw(st.lists(st.integers(0, len(scenes) - 1), min_size=1, max_size=8)))
    for each in (scenes, scenes.select(chosen), scenes.subsample(3), scenes.clone()):
        assert_aligned(each, each.visible)

    parts = [batch, batch.select(chosen), batch.clone(), *batch.split(2), *batch.split_agents(4)]
    parts += [batch.shard_of(rank, 3)[0] for rank in range(3)]
    for part in parts:
        assert part.past.visible.shape[1] == 8, "the past holds no step of the future"
        assert_aligned(part.past, torch.cat([part.past.visible, part.visible], dim=1))


@given(scene_sizes, st.data())
def test_selecting_from_a_batch_is_selecting_from_its_scenes(sizes, data):
    scenes = rich(sizes)
    scenes = replace(scenes, velocities=np.gradient(scenes.positions, axis=1), anchored=True)
    chosen = np.array(data.draw(st.permutations(range(len(sizes)))))
    found = batch_of(scenes).select(chosen), batch_of(scenes.select(chosen))
    torch.testing.assert_close(*(each.tensors() for each in found), rtol=0, atol=0)


def test_a_clone_shares_no_memory_and_the_listed_tensors_are_the_batchs_own():
    batch = batch_of(rich([2, 3]))
    clone, before = batch.clone(), {name: each.clone() for name, each in batch.tensors().items()}
    assert {"past.team", "past.weather", "past.velocities", "batch.visible"} <= before.keys()
    for tensor in clone.tensors().values():
        tensor.zero_()
    assert not any(tensor.any() for tensor in clone.tensors().values())
    torch.testing.assert_close(batch.tensors(), before, rtol=0, atol=0)


def test_a_shard_and_its_clone_draw_the_batchs_noise_and_a_part_of_it_draws_its_own():
    def noise(batch):
        torch.manual_seed(0)
        return batch.past.agent_noise(2), batch.past.scene_noise(2)

    batch = Batch.of([walkers([2, 3, 1])])
    shard, (agents, scenes) = batch.shard(1, 3), noise(batch)
    for each in (shard, shard.clone()):
        torch.testing.assert_close(noise(each), (agents[2:], scenes[1:]))
    assert [len(each) for each in noise(next(shard.split(1)))] == [3, 1]


@pytest.mark.parametrize("name", ["team", "visible", "weather"])
def test_a_new_field_changes_the_digest_only_where_it_is_set(name):
    scenes = rich([2, 3])
    assert replace(scenes, **{name: getattr(scenes, name)[::-1]}).digest() != scenes.digest()
    assert RichScenes(**vars(walkers([2, 3]))).digest() == walkers([2, 3]).digest()


@pytest.mark.parametrize("change", [{"team": None}, {"city": "Oslo"}])
def test_scenes_that_differ_in_a_new_field_are_not_mixed(change):
    with pytest.raises(DataError, match="cannot be mixed"):
        Scenes.concatenate([rich([1]), replace(rich([1]), **change)])


@pytest.mark.parametrize("base", [Scenes, Past, Batch])
def test_a_field_without_a_declaration_fails_when_its_class_is_defined(base):
    with pytest.raises(TypeError, match=r"Forgetful\.team needs by_agent, by_scene"):

        class Forgetful(base):
            team: np.ndarray | None = None


def test_scenes_travel_to_a_worker_with_their_fields():
    scenes = pickle.loads(pickle.dumps(rich([2, 3])))
    assert_aligned(scenes, scenes.visible)
