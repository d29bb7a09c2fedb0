"""Kill a sweep's driver again and again, and check that nothing is lost, repeated or left behind.

Each sweep is killed three times: at a random moment of its search, of its retraining and of its
last model's test. Then it is run to its end and compared with an uninterrupted training.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import psutil
from safetensors.numpy import load

TRIALS, SEEDS = 6, 3
SETTINGS = (
    "models={gcrl: {}}",
    "baselines=[]",
    "data.scenes=400",
    "training.steps=600",
    "training.hidden=32",
    f"search.trials={TRIALS}",
    f"seeds={SEEDS}",
    "parallel=2",
)
PHASES = ("search", "retraining", "testing")
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT)


def shiftlab(*arguments, folder):
    command = [sys.executable, "-m", "shiftlab", *arguments, "--address", "local"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return psutil.Popen(command, cwd=folder, start_new_session=True, **pipes)


def finished(run):
    """Return the results of the search's trainings, which must never change again."""
    trainings = ((t["number"], each) for t in trials(run) for each in t["trainings"])
    return {(n, each["divisor"], each["seed"]): json.dumps(each) for n, each in trainings}


def trials(run):
    return [json.loads(path.read_bytes()) for path in run.glob("trials/[0-9]*")]


def models(run):
    return {path.name: path.read_bytes() for path in run.glob("models/gcrl/seed*")}


def testing(run):
    """Tell whether the last model is at its last checks, after which only its test is left."""
    for path in run.glob(f"checkpoints/gcrl-seed-{SEEDS - 1}-*"):
        with suppress(FileNotFoundError):
            return len(load(path.read_bytes())['["checks"]']) >= 7
    return len(models(run)) == SEEDS - 1 and not list(run.glob("checkpoints/*"))


def kill_time(phase, rng):
    """Return a condition to wait for, and the longest random delay after it."""
    if phase == "testing":
        return testing, 1.0
    count = TRIALS if phase == "retraining" else rng.randrange(TRIALS - 2)
    return lambda run: len(finished(run)) >= count, 1.5 if count else 9.0  # while Ray starts


def start_and_kill(folder, phase, number, rng):
    """Start the sweep and kill it. Return what went wrong."""
    is_due, max_delay = kill_time(phase, rng)
    process = shiftlab("sweep", "ood", *SETTINGS, "--out", "run", folder=folder)
    while not is_due(folder / "run") and process.poll() is None:
        time.sleep(0.02)
    with suppress(psutil.TimeoutExpired):
        process.wait(rng.uniform(0, max_delay))
    if process.returncode is not None:
        return None if process.returncode == 0 else [f"it failed: {process.stdout.read()}"]
    descendants = process.children(recursive=True)
    temporary = [c.cmdline()[-1] for c in process.children() if "reaper.py" in str(c.cmdline())]
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # as Ctrl-C does
    process.communicate(timeout=60)
    _, alive = psutil.wait_procs(descendants, timeout=5)
    left = [child.name() for child in alive if child.status() != "zombie"]
    return [f"left behind: {each}" for each in left + list(filter(os.path.isdir, temporary))]


def finish(folder, kept):
    """Run the sweep to its end. Return what went wrong."""
    run, faults = folder / "run", []
    for arguments in (("sweep", "ood", *SETTINGS, "--out", "run"), ("train", "run/best.yaml")):
        process = shiftlab(*arguments, folder=folder)
        output = process.communicate()[0]
        faults += [f"it failed: {output}"] * bool(process.returncode)
    states = [trial["state"] for trial in trials(run)]
    if len(states) != TRIALS or {*states} - {"complete", "pruned"}:
        faults.append(f"the trials are {states}")
    if not kept <= finished(run).items():
        faults.append("a finished trial was lost or repeated")
    if len(models(run)) != SEEDS or models(run) != models(folder / "runs/ood"):
        faults.append("the models differ from uninterrupted ones")
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, signals = random.Random(options.seed), cycle(SIGNALS)
    kills = survived = 0
    while kills < options.kills:
        with tempfile.TemporaryDirectory() as name:
            folder, kept, faults, before = Path(name), set(), [], kills
            for phase in PHASES[: options.kills - kills]:
                number = next(signals)
                if (found := start_and_kill(folder, phase, number, rng)) is None:
                    break  # the sweep ended first, which does not count
                kills, faults = kills + 1, faults + found
                kept |= finished(folder / "run").items()
                print(f"{kills}: {number.name} in {phase}, after {len(kept)} trainings", flush=True)
            faults += finish(folder, kept)
        survived += 0 if faults else kills - before
        print(*faults, sep="\n", end="\n" * bool(faults))
    print(f"Survived {survived} of {kills} kills")
    sys.exit(survived < kills)


if __name__ == "__main__":
    main()
