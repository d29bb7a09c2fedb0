"""What holds for the whole Python API."""

import inspect
import logging
import re
import subprocess
import sys

import pytest
from support import tracks_table

import shiftlab
from shiftlab.core.logging import log
from shiftlab.testing import check_model

FUNCTIONS = [each for name in dir(shiftlab) if inspect.isfunction(each := getattr(shiftlab, name))]


@pytest.mark.parametrize("function", [*FUNCTIONS, shiftlab.Predictor.predict, check_model])
def test_a_public_function_documents_its_arguments_result_and_errors(function):
    text, signature = inspect.getdoc(function), inspect.signature(function)
    assert re.findall(r"^    \**([a-z_]+): ", text, re.M) == [
        name for name in signature.parameters if name != "self"
    ]
    assert "Raises:" in text
    assert ("Returns:" in text) == (signature.return_annotation is not None)


def test_importing_a_commands_module_leaves_the_function():
    code = (
        "import shiftlab.sweep, shiftlab.data, shiftlab.predict; from shiftlab import data\n"
        "print(shiftlab.sweep.__qualname__, data.__qualname__)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "sweep data\n"


@pytest.mark.slow
def test_calls_return_their_results_and_print_nothing(own_run, capsys, caplog):
    tracks_table(5).to_csv("rink.csv")
    results = [
        shiftlab.train(own_run.parents[1] / "mine.yaml", "seeds=2", "parallel=1", out=own_run),
        shiftlab.evaluate(own_run, data="rink.csv"),
        shiftlab.adapt(run=own_run, data="rink.csv", shots=[2], method="mixture"),
        shiftlab.identify(own_run),
        shiftlab.draw(own_run, model="constant-velocity"),
        shiftlab.report(own_run),
        shiftlab.data("rink.csv"),
        shiftlab.bench("sample", model="constant-velocity"),
    ]
    assert all(map(len, results))
    assert not capsys.readouterr().out
    for text in ("gcrl seed 1 complete", "mixture: 2 scenes done", "mine: Use gcrl."):
        assert text in caplog.text


def test_progress_goes_to_stderr_as_text_until_the_program_sets_up_logging(capsys, monkeypatch):
    log.info("heard by the handlers of pytest")
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    log.info("100% of \x1b[2J")
    assert capsys.readouterr() == ("", "100% of \\x1b[2J\n")
