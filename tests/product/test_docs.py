import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from support import CHECKOUT, frames_of, tracks_table
from typer.main import get_command

from shiftlab.cli.main import app
from shiftlab.config.experiment import Experiment, SweepFile
from shiftlab.config.reading import shipped_sweeps
from shiftlab.config.search import Search
from shiftlab.envs.readers.options import DomainFiles
from shiftlab.envs.sources.catalog import SOURCES, source_class
from shiftlab.models.catalog import MODELS
from shiftlab.models.gcrl.settings import GcrlSettings
from shiftlab.models.settings import Settings, Training


def page(name):
    return (CHECKOUT / "docs" / name).read_text(encoding="utf-8")


def test_the_example_sweep_file_does_what_its_comments_say():
    Path("a.yaml").write_text(re.search(r"```yaml\n(.*?)```", page("sweeps.md"), re.S)[1])
    models = Experiment.load("a.yaml").models
    assert set(models["gcrl"].space) == set(GcrlSettings.searched) - {"z_dim"}
    assert (models["erm-wide"].settings.hidden, models["erm-wide"].settings.steps) == (192, 2000)


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("sweeps.md", [SweepFile, Search]),
        ("data.md shifts.md files.md", [*map(source_class, SOURCES), DomainFiles]),
        ("models.md grin.md baselines.md", [entry.settings for entry in MODELS.values()]),
    ],
)
def test_every_key_is_documented(name, classes):
    text = "".join(map(page, name.split()))
    mentioned = {word for code in re.findall(r"`([\w.]+)`", text) for word in code.split(".")}
    keys = (each.names() if issubclass(each, Settings) else each.model_fields for each in classes)
    assert set().union(*keys) <= mentioned


PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def blocks(path, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", path.read_text(encoding="utf-8"), re.S | re.M)
    return [code for language, code in found if language in languages]


def commands():
    """Every command in a block, but for synopses and those on a file that the reader has made."""
    for path in PAGES:
        for line in "".join(blocks(path, "", "bash")).replace("\\\n", " ").splitlines():
            line = re.sub(r"^python -m (platform|shiftlab)\.", "shiftlab ", line)
            if line.startswith("shiftlab ") and not re.search(
                r"\[(--|KEY|PART)|\b(FILE|DIR)\b", line
            ):
                yield from (shlex.split(part, comments=True)[1:] for part in line.split(" && "))


@pytest.mark.parametrize("words", list(commands()), ids=" ".join)
def test_every_command_is_taken_and_so_are_its_overrides(words, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    with get_command(app).commands[words[0]].make_context(words[0], words[1:]) as context:
        given = context.params
    if words[0] in ("sweep", "train") and Path(given["file"]).stem in shipped_sweeps():
        assert Experiment.load(given["file"], given["overrides"] or ()).models
    else:
        assert given


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_link_leads_to_its_file_and_heading(path):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", path.read_text(encoding="utf-8")):
        file, _, anchor = target.partition("#")
        linked = path.parent / file if file else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_picture_of_the_layers_is_the_contract():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))
    drawn = re.findall(r"^│ (.*?) *│", page("architecture.md"), re.M)
    enforced = project["tool"]["importlinter"]["contracts"][0]["layers"]
    assert [row.replace("·", "|") for row in drawn] == enforced


def test_every_source_file_that_the_docs_name_exists():
    for path in PAGES:
        for name in re.findall(r"`((?:envs|models|platform|tests)/[\w/.-]*)`", path.read_text()):
            assert "MODEL" in name or (CHECKOUT / name).exists(), name


@pytest.mark.slow
@pytest.mark.usefixtures("without_ray")
def test_the_python_examples_run(monkeypatch):
    """Every training is cut to two steps."""
    monkeypatch.setattr(Training, "total_steps", lambda settings, scenes: 2)
    shutil.copy(CHECKOUT / "examples/my_model.py", ".")
    runpy.run_path(str(CHECKOUT / "examples/make_tracks.py"), run_name="__main__")
    exec(blocks(CHECKOUT / "docs/python.md", "python")[0], names := {})
    assert set(names["curves"].shots) == {0, 16, 64}

    shutil.move("runs/frames", "runs/mine")
    exec(
        blocks(CHECKOUT / "docs/forecasts.md", "python")[0], names := names | {"tracks": "live.csv"}
    )
    assert names["table"].equals(names["forecasts"])

    frames = frames_of(
        tracks_table().rename(columns={"frame": "time_s", "agent": "id"}).sort_values("time_s")
    )
    exec(blocks(CHECKOUT / "docs/stream.md", "python")[0], names := {"frames": frames[:30]})
    assert len(names["live"].memory) > 0

    (models,) = blocks(CHECKOUT / "docs/own-model.md", "yaml")
    Path("a.yaml").write_text(blocks(CHECKOUT / "docs/files.md", "yaml")[0] + models)
    assert Experiment.load("a.yaml").models["wide"].settings.hidden == 256
