import re
from pathlib import Path

import pytest
from support import CHECKOUT

from shiftlab.config.experiment import Experiment, Search, SweepFile
from shiftlab.envs.catalog import SOURCES
from shiftlab.envs.places import Place
from shiftlab.models.catalog import MODELS
from shiftlab.models.settings import Settings


def page(name):
    return (CHECKOUT / "docs" / name).read_text(encoding="utf-8")


def test_the_example_sweep_file_does_what_its_comments_say():
    Path("a.yaml").write_text(re.search(r"```yaml\n(.*?)```", page("sweeps.md"), re.S)[1])
    models = Experiment.load("a.yaml").models
    assert set(models["gcrl"].space) == {"s_dim", "lr", "k", "components"}
    assert (models["erm-wide"].settings.hidden, models["erm-wide"].settings.steps) == (192, 2000)


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("sweeps.md", [SweepFile, Search]),
        ("data.md shifts.md files.md", [*SOURCES.values(), Place]),
        ("models.md grin.md baselines.md", [entry.settings for entry in MODELS.values()]),
    ],
)
def test_every_key_is_documented(name, classes):
    text = "".join(map(page, name.split()))
    mentioned = {word for code in re.findall(r"`([\w.]+)`", text) for word in code.split(".")}
    keys = (each.names() if issubclass(each, Settings) else each.model_fields for each in classes)
    assert set().union(*keys) <= mentioned
