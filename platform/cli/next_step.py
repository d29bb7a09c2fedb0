"""The command to try after a sweep, written so that it can be pasted into the user's shell."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from shiftlab.analysis.estimates import MISSING, Estimate, worst_domain
from shiftlab.analysis.results import Results
from shiftlab.analysis.verdict import needs_more_seeds
from shiftlab.api.adapt import can_adapt
from shiftlab.core.logging import logging_to
from shiftlab.envs.sources.files import Files
from shiftlab.envs.sources.simulated import Simulated
from shiftlab.storage.run import Run

SEEDS = 3


def next_step(run: Run, sweep: Sequence[str]) -> tuple[str, str]:
    """Return what to do next, and its command. `sweep` made the run, and has no `--out`."""
    results = Results.of(run)
    # A leading ~ would be read as a home folder.
    location = run.location if str(run).startswith("~") else str(run)
    if run.experiment.file.seeds == 1 and needs_more_seeds(results):
        others = [word for word in sweep if not word.startswith("seeds=")]
        purpose, words = "train more seeds", [*others, f"seeds={SEEDS}", "--out", location]
    elif domain := _domain_to_adapt_to(run, results):
        purpose = f"adapt the models to {domain} on a few scenes"
        words = ["adapt", "--domain", domain, "--run", location]
    else:
        purpose, words = "write the report", ["report", "--run", location]
    return purpose, _data_folder(run) + shell_line([*_program(), *words])


def shell_line(words: Sequence[str]) -> str:
    r"""Quote words for the shell. Characters that cannot be printed are written as escapes.

    >>> print(shell_line(["--run", "my runs", "a\tb"]))
    --run 'my runs' $'\x61\x09\x62'
    """
    if os.name == "nt":
        return subprocess.list2cmdline(words)

    def escaped(word: str) -> str:
        return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"

    return " ".join(shlex.quote(word) if word.isprintable() else escaped(word) for word in words)


def _domain_to_adapt_to(run: Run, results: Results) -> str | None:
    """Return the hardest domain, or the last of equal ones, if adapting to it is still to do."""
    totals = {
        domain: Estimate(sum(results.errors[m].get(domain, MISSING).mean for m in results.models))
        for domain in reversed(results.sweep_domains)
        if domain in results.valid_domains
    }
    if not totals or (domain := worst_domain(totals)) in set(results.adaptation.domain):
        return None
    with logging_to(logging.NullHandler()):  # the sweep has given its notes on the data
        return domain if can_adapt(run, domain) else None


def _program() -> list[str]:
    """Return the words that start this installation, also if its environment is not active."""
    if not (script := shutil.which("shiftlab", path=sysconfig.get_path("scripts"))):
        return [sys.executable, "-m", "shiftlab"]
    if (found := shutil.which("shiftlab")) and os.path.samefile(found, script):
        return ["shiftlab"]
    inside = Path.cwd() in Path(script).parent.parents
    return [os.path.relpath(script) if inside else script]


def _data_folder(run: Run) -> str:
    """Repeat `SHIFTLAB_DATA` if the run reads from it, as it may have been set for one command."""
    folder = os.environ.get("SHIFTLAB_DATA")
    if not folder or os.name == "nt" or isinstance(run.experiment.source, Files | Simulated):
        return ""
    return f"SHIFTLAB_DATA={shell_line([folder])} "
