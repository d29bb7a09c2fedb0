import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
from support import CHECKOUT, cli

from shiftlab.models.settings import Training

SHORTER = {
    "data.minutes=4 training.steps=400": "data.minutes=1 training.steps=5 data.train=1 data.test=9",
    "--minutes 10": "--minutes 1",
    " --gif site.gif": "",
}


@pytest.mark.slow
@pytest.mark.usefixtures("without_ray")
def test_the_tutorial_goes_from_a_csv_to_a_report(monkeypatch):
    """The first step runs in a shell, and the others in this process, which spares the imports."""
    shutil.copytree(CHECKOUT / "examples", "examples")
    script, rink = Path("examples/make_tracks.py"), "turning=-0.12"
    assert rink in script.read_text()
    script.write_text(script.read_text().replace(rink, f"{rink}, people=40, frames=400"))
    text = (CHECKOUT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    for long, short in SHORTER.items():
        assert long in text
        text = text.replace(long, short)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if language == "yaml":
            Path("mine.yaml").write_text(code)
        elif language == "python":
            exec(code, names := {})
        elif "shiftlab data" in code:
            options = {"capture_output": True, "text": True, "env": os.environ | {"PATH": path}}
            done = subprocess.run(["bash", "-ec", code], timeout=300, **options)
            assert done.returncode == 0, done.stderr
        else:
            for program, *arguments in map(shlex.split, code.splitlines()):
                if program == "shiftlab":
                    cli(*arguments)
                    if arguments[0] == "sweep":  # no later error is checked, so tuning can be short
                        monkeypatch.setattr(Training, "total_steps", lambda settings, scenes: 4)
                else:
                    with patch("sys.argv", arguments):
                        runpy.run_path(arguments[0], run_name="__main__")

    results = pd.read_csv("runs/mine/results.csv").query("metric == 'joint_ade'")
    errors = results[results.domain == "campus"].groupby("model").value.mean()
    assert max(errors["gcrl"], errors["mymodel"]) < 0.8 * errors["constant-velocity"]
    assert Path("plaza.png").read_bytes().startswith(b"\x89PNG")
    pd.testing.assert_frame_equal(pd.read_csv("forecasts.csv"), names["forecasts"])
    page = Path("runs/mine/report/report.html").read_text(encoding="utf-8")
    for part in (
        "Verdict: Use",
        "The search of mymodel",
        "after adapting to rink",
        "Bold: the best",
    ):
        assert part in page
    page = Path("runs/floorplans/report/report.html").read_text(encoding="utf-8")
    for part in (
        "tracks, in site-9: single ADE / FDE",
        "Traffic needed",
        "The flows in the memory",
    ):
        assert part in page
