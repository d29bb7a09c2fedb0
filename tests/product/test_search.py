"""Successive halving and its test against the defaults, on scores with known answers."""

import math
from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from shiftlab.analysis.importance import effects
from shiftlab.config.models import ModelPlan
from shiftlab.config.search import Search
from shiftlab.execution.search.comparison import compare
from shiftlab.execution.search.halving import Halving
from shiftlab.models.settings import Range
from shiftlab.storage.trials import TrainingResult, Trial, TrialHistory

LR = {"low": 1e-4, "high": 1.0, "log": True}


def searched(score, space=None, steps=8100, at_once=1, earlier=(), seconds=27.0, **options):
    """Run a search of `erm` to its end. `score` takes the settings, the divisor and the seed."""
    search, history, trained = Search(**options), TrialHistory(), []
    own = {"steps": steps, **(space or {"lr": LR})}
    plan = ModelPlan.of("erm", own, {}, search)

    def add(settings, divisor):
        history.add(trial := Trial(len(history.trials), "erm", settings, first_divisor=divisor))
        return trial

    halving, running = Halving(plan, search, history, add, earlier), []
    while not halving.choice:
        while len(running) < at_once and (task := halving.next_training()):
            running.append(task)
        task = running.pop()
        trained.append((tuple(task.trial.settings.values()), task.divisor, task.seed))
        blocks = np.broadcast_to(score(task.trial.settings, task.divisor, task.seed), 10)
        result = task.divisor, task.seed, blocks.mean(), seconds / task.divisor, blocks.tolist()
        halving.ended(task, "diverged" if np.isnan(blocks).any() else TrainingResult(*result))
    assert not running
    assert halving.next_training() is None
    return halving, trained


def bowl(settings, divisor, seed):
    return 1 + math.log10(settings["lr"] / 0.1) ** 2 + divisor / 100


def test_a_third_is_promoted_to_three_times_the_length_beside_the_defaults():
    search, trained = searched(bowl, trials=27)
    by_rung = Counter((divisor, seed) for _, divisor, seed in trained)
    assert by_rung == {(27, 0): 27, (9, 0): 1 + 9, (3, 0): 1 + 3, (1, 0): 2, (1, 1): 2}
    best = min(search.history.trials, key=lambda trial: bowl(trial.settings, 1, 0))
    assert search.choice.trial == best.number
    assert search.history.trials[0].settings == {"lr": 6e-3}
    assert search.choice.comparison.gain == pytest.approx(1 - best.result(1).score / 2.5029, 1e-4)


def test_no_training_of_full_length_is_spent_on_settings_that_trail_the_defaults():
    search, trained = searched(lambda s, *_: 1 + abs(s["lr"] - 6e-3), trials=9)
    assert [settings for settings, divisor, _ in trained if divisor == 1] == [(6e-3,)]
    assert (search.choice.trial, search.choice.comparison) == (0, None)


@given(st.integers(1, 30), st.integers(1, 4), st.sampled_from([10, 900, 9000]), st.integers(0, 99))
def test_nothing_is_trained_twice_and_a_small_grid_is_covered(trials, at_once, steps, seed):
    rng, space = np.random.default_rng(seed), {"hidden": [16, 96, 48], "k": {"low": 1, "high": 4}}

    def score(*_):
        return math.nan if rng.random() < 0.1 else rng.uniform(1, 2)

    search, trained = searched(score, space, steps, at_once, trials=trials, seed=seed)
    assert len(trained) == len(set(trained))
    tried = {settings for settings, *_ in trained}
    assert len(tried) == len(search.history.trials) == min(trials, 12)
    assert tried <= set(product([16, 96, 48], range(1, 5)))
    survivors = [trial for trial in search.history.trials if not trial.has_failed]
    assert (search.choice.trial is None) == (not survivors)
    assert not survivors or search.history.trials[search.choice.trial].result(1)


@pytest.mark.parametrize(("gain", "least", "most"), [(0, 0, 0.1), (0.08, 0.9, 1)])
def test_noise_rarely_unseats_the_defaults_and_a_real_gain_does(gain, least, most):
    def adopts(rng):
        scenes = {}  # each setting has its own luck on the validation scenes, whatever the seed

        def score(settings, divisor, seed):
            luck = scenes.setdefault(settings["hidden"], rng.normal(0, 0.01, 10))
            return 1 - gain * (settings["hidden"] != 96) + rng.normal(0, 0.01) + luck

        return searched(score, {"hidden": [96, 8, 16, 32]}, steps=900)[0].choice.trial != 0

    rng = np.random.default_rng(0)
    assert least <= np.mean([adopts(rng) for _ in range(150)]) <= most


def test_the_margin_is_welchs_for_seeds_and_students_for_scenes():
    def trial(scores, blocks):
        results = [TrainingResult(1, seed, score, 1, blocks) for seed, score in enumerate(scores)]
        return Trial(1, "erm", {}, trainings=results)

    own, theirs = [0.9, 0.93, 0.91], [1.0, 1.05, 0.95]
    low, high = stats.ttest_ind(theirs, own, equal_var=False).confidence_interval(0.9)
    found = compare(trial(own, []), trial(theirs, []))
    assert (found.gain - found.margin, found.gain + found.margin) == pytest.approx((low, high))
    low, high = stats.ttest_rel(theirs, own).confidence_interval(0.9)
    found = compare(trial([np.mean(own)], own), trial([1.0], theirs))
    assert (found.gain - found.margin, found.gain + found.margin) == pytest.approx((low, high))


def test_if_the_defaults_diverge_the_best_trial_is_taken():
    search, _ = searched(lambda s, *r: math.nan if s["lr"] == 6e-3 else bowl(s, *r), trials=9)
    alive = search.history.trials[1:]
    assert search.choice.trial == min(alive, key=lambda t: bowl(t.settings, 1, 0)).number


def test_defaults_that_diverge_only_in_a_short_training_are_still_to_be_beaten():
    def score(settings, divisor, seed):
        return 2 if settings["lr"] != 6e-3 else math.nan if divisor == 9 else 1

    search, trained = searched(score, trials=27)
    assert [divisor for settings, divisor, _ in trained if settings == (6e-3,)] == [27, 9, 1]
    assert search.choice.trial == 0


def test_earlier_settings_skip_the_shortest_trainings_that_would_drop_them():
    def slow_starter(settings, divisor, seed):
        return (9 if divisor > 3 else 0.5) if settings["lr"] == 2e-4 else bowl(settings, 1, 0)

    search, trained = searched(slow_starter, earlier=[{"lr": 6e-3}, {"lr": 2e-4}], trials=27)
    assert trained[1] == ((2e-4,), 3, 0)
    assert search.choice.trial == 1


@pytest.mark.parametrize("minutes", [3, 6])
def test_a_budget_in_time_is_used_and_kept(minutes):
    search, _ = searched(bowl, minutes=minutes)
    finals = search.history.trials[search.choice.trial].full_trainings()
    added = search.history.total_seconds - sum(each.seconds for each in finals)
    assert 0.75 * 60 * minutes < added <= 60 * minutes


def test_too_little_time_trains_only_the_defaults():
    search, trained = searched(bowl, minutes=0.1)
    assert {settings for settings, *_ in trained} == {(6e-3,)}
    assert search.choice.trial == 0


def test_a_search_in_time_gives_up_if_no_trial_works():
    search, trained = searched(lambda *_: math.nan, minutes=60)
    assert (search.choice.trial, len(trained)) == (None, 1 + 27)


def test_a_long_search_converges():
    space = {"lr": {"low": 0.1, "high": 1.0}}
    search, _ = searched(lambda s, *_: abs(s["lr"] - 0.7), space, steps=10, trials=60)
    assert np.median([t.result(1).score for t in search.history.trials[-20:]]) < 0.1  # chance: 0.22


def test_the_settings_that_move_the_score_are_found_with_their_effects_and_no_others():
    space = {"a": Range(0.0, 1.0), "b": Range(1e-3, 1.0, log=True), "c": ["x", "y", "z"]}
    space |= {f"idle{n}": Range(0.0, 1.0) for n in range(5)}
    rng, false_alarms = np.random.default_rng(0), 0
    for _ in range(60):
        tried = [{key: rng.uniform(1e-3, 1) for key in space} for _ in range(27)]
        tried = [each | {"c": "xyz"[n % 3]} for n, each in enumerate(tried)]
        noise = 1 + rng.normal(0, 0.01, 27)
        false_alarms += bool(effects(space, tried, noise))
    assert false_alarms <= 7
    found = effects(space, tried, noise + [0.3 * s["a"] + 0.1 * (s["c"] == "y") for s in tried])
    assert found == pytest.approx({"a": 0.3, "c": 0.1}, abs=0.03)
    assert list(found) == ["a", "c"]
