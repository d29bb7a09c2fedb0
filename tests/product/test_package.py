"""The ways in: a checkout, a wheel, and a machine without Ray."""

import doctest
import importlib
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import CHECKOUT, SMALL, command

FOLDERS = {"platform": "", "envs": "envs/", "models": "models/", "sweeps": "sweeps/"}
FILES = {
    f"shiftlab/{inside}{path.relative_to(CHECKOUT / folder)}": path
    for folder, inside in FOLDERS.items()
    for pattern in ("*.py", "*.yaml", "*.html", "*.txt")
    for path in (CHECKOUT / folder).rglob(pattern)
}


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


@pytest.mark.slow
def test_the_three_spellings_are_one_command_and_a_dry_run_writes_nothing(tmp_path):
    arguments = "sweeps/ood.yaml", "data.scenes=8", "--dry-run", "--out", tmp_path / "run"
    outputs = {
        command(*arguments, module="platform.sweep", cwd=CHECKOUT).stdout,
        command(*arguments, module="shiftlab.sweep", cwd=CHECKOUT).stdout,
        command("sweep", *arguments, cwd=CHECKOUT).stdout,
    }
    assert len(outputs) == 1
    assert "gcrl: trials: 8 (8 at 1/3 of the length), then seeds: 3" in outputs.pop()
    assert not (tmp_path / "run").exists()


def test_the_standard_platform_module_works_in_a_checkout():
    done = python("import platform, uuid; print(platform.python_version())", cwd=CHECKOUT)
    assert done.stdout.strip() == sys.version.split()[0]


@pytest.mark.slow
def test_a_wheel_has_every_file_under_one_name_and_runs(tmp_path):
    for name in (*FOLDERS, "pyproject.toml", "README.md", "LICENSE"):
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, Path("source", name))
        else:
            shutil.copy(CHECKOUT / name, "source")
    built = command("--wheel", "--no-isolation", "--outdir", "dist", "source", module="build")
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall("site")
    assert names == {*FILES, "shiftlab/py.typed"}
    code = "import shiftlab.config.reading as r; print(r.find_sweep('ood'))"
    found = python(code, env=os.environ | {"PYTHONPATH": "site"})
    assert Path(found.stdout.strip()) == tmp_path / "site/shiftlab/sweeps/ood.yaml"


@pytest.mark.slow
def test_training_and_adaptation_need_no_ray_optuna_or_dgl():
    done = python(
        "import sys; sys.modules.update(ray=None, optuna=None, dgl=None); import shiftlab\n"
        "from shiftlab.models.settings import Training; Training.total_steps = lambda *_: 4\n"
        f"shiftlab.train('ood', *{SMALL}, 'data.max_agents=3', 'seeds=1', 'baselines=[]')\n"
        "print(len(shiftlab.adapt('alpha=9', shots=[4])))"
    )
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.split()[-1]) > 0


@pytest.mark.parametrize(
    "name", [name for name, path in FILES.items() if ">>>" in path.read_text()]
)
def test_examples_in_docstrings(name):
    result = doctest.testmod(importlib.import_module(name.removesuffix(".py").replace("/", ".")))
    assert result.attempted > 0
    assert result.failed == 0
