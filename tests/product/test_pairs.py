"""Runs that train on one place and test on each other, and splits of a user's own domains."""

from itertools import permutations
from pathlib import Path

import pandas as pd
import pytest
from support import cli, contents, tracks_table

import shiftlab
from shiftlab.config.experiment import Experiment
from shiftlab.core.errors import USER_ERRORS, ShiftlabError
from shiftlab.envs.sources.eth_ucy import PLACES, EthUcy
from shiftlab.envs.sources.files import Files
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits

UNTRAINED = {"models": ["constant-velocity"], "baselines": [], "seeds": 1, "parallel": 1}
HOSTILE = ["../..", "mean", "a/b", "x=1", "A", "a", "a-late", "🚲" * 60]


def sweep_of(names, **data):
    train = {name: tracks_table(seed, frames=200) for seed, name in enumerate(names)}
    return UNTRAINED | {"data": {"source": "files", "train": train, **data}}


def errors(table, model="constant-velocity"):
    return table[(table.model == model) & (table.metric == "ade@1")].set_index("domain").value


def test_a_pair_has_the_parts_of_the_usual_splits(made_up_recordings):
    splits = Experiment.load("eth_ucy_pairs").splits()
    assert tuple(splits) == PLACES
    usual = {place: EthUcy(holdout=place, min_agents=1).load().digests() for place in PLACES}
    expected = {f"{part}/univ": usual["eth"][f"{part}/univ"] for part in ("train", "validation")}
    expected |= {f"test/{p}": usual[p][f"test/{p}"] for p in PLACES if p != "univ"}
    assert splits["univ"].load_data().digests() == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"source": "eth-ucy", "pairs": True, "holdout": "univ"}, "means nothing for pairs"),
        ({"source": "eth-ucy", "train_on": "hotl"}, "Did you mean 'hotel'"),
        ({"source": "eth-ucy", "train_on": "eth", "pairs": True}, "one of the two"),
        ({"train": "a.csv", "pairs": True}, "take two domains"),
        ({"train": ["a.csv", "b.csv"], "holdout": "c"}, "unknown training domain 'c'"),
        ({"train": ["a.csv", "b.csv"], "test": "c.csv", "holdout": "all"}, "no data.test"),
    ],
)
def test_settings_that_make_no_splits_are_refused(data, message):
    with pytest.raises(USER_ERRORS, match=message):
        Experiment.load(UNTRAINED | {"data": {"source": "files"} | data})


def test_all_splits_share_a_step_and_test_domains_never_train():
    for seed, (name, step) in enumerate({"fast": 0.2, "slow": 0.4, "new": 0.2}.items()):
        table = tracks_table(seed)
        table.assign(time_s=table.pop("frame") * step).to_csv(f"{name}.csv", index=False)
    domains = {"train": ["fast.csv", "slow.csv"], "test": "new.csv"}
    assert Files(**domains, pairs=True).pairings() == {
        "fast": ["slow", "new"],
        "slow": ["fast", "new"],
    }
    splits = Files(**domains, train_on="fast").splits()
    assert (list(splits.train), list(splits.test)) == (["fast"], ["slow", "new"])
    assert splits.train["fast"].step == pytest.approx(0.4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "names"), [({"pairs": True}, HOSTILE[1:6]), ({"holdout": "all"}, HOSTILE)]
)
def test_any_name_of_a_domain_stays_in_the_run_and_keeps_its_rows(design, names):
    found = errors(shiftlab.train(sweep_of(names, **design), out="in/run"))
    count = len(names)
    assert {path.name for path in Path("in").iterdir()} == {"run"}
    assert len({path.name.lower() for path in Path("in/run/splits").iterdir()}) == count
    assert found.index.is_unique
    assert len(found) == 1 + count * (count - 1 if "pairs" in design else 1)
    assert found["mean"] == pytest.approx(found.drop("mean").mean())
    splits = RunSplits(Run("in/run"))
    for name in names:
        tested = {own for own in names if (own != name) == ("pairs" in design)}
        assert set(splits.map(lambda *_: None, [name])) == tested


@pytest.mark.slow
def test_every_command_works_on_pairs():
    sweep = sweep_of("abc", pairs=True) | {"models": {"erm": {"steps": 5, "hidden": 8}}}
    results = shiftlab.train(sweep, out="run")
    assert list(errors(results, "erm").index) == [*map("/".join, permutations("abc", 2)), "mean"]
    before = contents(Path("run"))
    pd.testing.assert_frame_equal(shiftlab.train(sweep, out="run"), results)
    assert contents(Path("run")) == before

    new = shiftlab.evaluate(domain=["C/noise=0.1", "c/a/noise=0.1"])
    assert set(new.domain) == {"a/c/noise=0.1", "b/c/noise=0.1", "c/a/noise=0.1"}
    assert "mean/noise=0.1" not in set(Run("run").results.read().domain)
    with pytest.raises(ShiftlabError, match="unknown place 'd'"):
        shiftlab.evaluate(domain="d")
    assert "Trained on b" in cli("adapt", "--domain", "b/a", "--shots", 4, "--method", "default")
    assert set(shiftlab.evaluate(domain="a", adapted="b/a").domain) == {"b/a-late"}

    cli("report")
    page = Path("run/report/report.html").read_text()
    assert "trained on a" in page
    assert "held out" not in page
    with pytest.raises(ShiftlabError, match=r"trained on each place.*--run run/splits/a"):
        shiftlab.load()
    assert shiftlab.load("run/splits/a")
    sizes = {p: Run(f"run/splits/{p}").manifest["sizes"]["train"][p][1] for p in "abc"}
    assert shiftlab.load("run")._run.path.name == max(sizes, key=sizes.get)
