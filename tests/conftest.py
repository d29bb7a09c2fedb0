"""Data that the tests build for themselves, and a small finished run."""

import gc
import logging
import os
import shutil
import subprocess
import sys
import threading
from contextlib import chdir
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from hypothesis import settings
from support import SMALL, tracks_table
from threadpoolctl import threadpool_limits

import shiftlab
from shiftlab.envs.sources.crowds import Crowds
from shiftlab.envs.sources.eth_ucy import RECORDINGS
from shiftlab.models.settings import Training

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Files are tested side by side, and a thread that waits for a busy core spins meanwhile.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
threadpool_limits(1)
gc.set_threshold(100_000)


def pytest_collection_finish():
    """Spare the garbage collector the objects of the imports, as the command line does."""
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # or triton reports its objects as leaked at the exit


def pytest_itemcollected(item):
    if "trained_run" in item.fixturenames:
        item.add_marker("slow")


@pytest.fixture(autouse=True)
def _own_directory_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("os.fsync", lambda file: None)  # no test outlives the machine
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _none_of_the_users_clusters_or_buckets():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ADDRESS", "local")
        patch.delenv("SHIFTLAB_RUNS", raising=False)
        yield


@pytest.fixture
def start():
    """Starts `shiftlab` commands in the background, and ends them with the test."""
    started = []

    def starter(*arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        arguments = [sys.executable, "-m", "shiftlab", *arguments]
        started.append(subprocess.Popen(arguments, start_new_session=True, **options))
        return started[-1]

    yield starter
    for process in started:
        process.kill()


@pytest.fixture
def without_ray(monkeypatch, tmp_path):
    """This process and its commands run their jobs themselves, which spares the start of Ray."""
    monkeypatch.setitem(sys.modules, "ray", None)
    (site := tmp_path / "without ray").mkdir()
    (site / "sitecustomize.py").write_text("import sys; sys.modules['ray'] = None")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)


@pytest.fixture
def few_steps(monkeypatch):
    """Cuts every training and tuning in this process to four steps."""
    monkeypatch.setattr(Training, "total_steps", lambda settings, scenes: 4)


@pytest.fixture
def hungry():
    """Settings with which GCRL asks for over 50 GB at once, which this test's processes lack."""
    if sys.platform != "linux":
        pytest.skip("only Linux limits a process's memory")
    import resource

    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (16 * 2**30, before[1]))
    yield "k: 1000, draws: 1000, batch: 500, z_dim: 4, s_dim: 4, components: 2"
    resource.setrlimit(resource.RLIMIT_DATA, before)


@pytest.fixture
def aws_app():
    """moto's WSGI application. It is imported late, as the models' tests run without it."""
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app

    return DomainDispatcherApplication(create_backend_app)


@cache
def _aws_loader():
    """One loader for all of boto3's sessions, so that the services' descriptions are read once."""
    from botocore.loaders import Loader

    return Loader()


@pytest.fixture
def aws(aws_app, monkeypatch):
    """A stand-in for AWS on loopback. Nothing of the user's configuration is read."""
    import boto3
    from werkzeug import Client
    from werkzeug.serving import make_server

    monkeypatch.setattr(logging.getLogger("werkzeug"), "disabled", True)
    monkeypatch.setattr("botocore.session.create_loader", lambda path: _aws_loader())
    server = make_server("127.0.0.1", 0, aws_app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    yield boto3.Session()
    server.shutdown()
    Client(aws_app).post("/moto-api/reset")


@pytest.fixture
def bucket(aws):
    return aws.resource("s3").create_bucket(Bucket="lab")


@pytest.fixture
def move(monkeypatch, tmp_path):
    """Go to another machine, which has a cache of its own."""
    return lambda name: monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))


@pytest.fixture(scope="session")
def crowds():
    return Crowds(scenes=60, alpha={}).load()


@pytest.fixture(scope="session")
def real_data():
    checkout = Path(__file__).parents[1]
    folder = checkout / os.environ.get("SHIFTLAB_DATA", "")
    if not (folder / "eth-ucy").is_dir():
        pytest.skip("SHIFTLAB_DATA does not point at the ETH-UCY recordings")
    return folder


@pytest.fixture
def made_up_recordings(tmp_path, monkeypatch):
    """A SHIFTLAB_DATA folder in which three people walk across each validation boundary."""
    folder = tmp_path / "data" / "eth-ucy"
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for recording in RECORDINGS:
        frames = recording.validation_from + 10 * np.arange(-40, 70)
        tracks = rng.normal(0.3, 0.1, (3, len(frames), 2)).cumsum(1)
        rows = [[f, a, *tracks[a, t]] for t, f in enumerate(frames) for a in range(3)]
        np.savetxt(folder / recording.file, rows, fmt="%.4f", delimiter="\t")
    monkeypatch.setenv("SHIFTLAB_DATA", str(folder.parent))
    return folder


def made_once(tmp_path_factory, name, make):
    """Return a folder that `make` has filled, in whichever of the test processes came first."""
    root = tmp_path_factory.getbasetemp()
    folder = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / name
    with FileLock(f"{folder}.lock"):
        if not (done := Path(f"{folder}.done")).exists():
            folder.mkdir(exist_ok=True)
            with chdir(folder):
                make()
            done.touch()
    return folder


@pytest.fixture(scope="session")
def _trained_run(tmp_path_factory):
    def make():
        shiftlab.train(
            "ood",
            *SMALL,
            "training.steps=400",
            "models.grin.steps=100",
            "models.grin.neighbours=2",
            "data.scenes=300",
            "parallel=1",
        )

    return made_once(tmp_path_factory, "trained", make) / "runs/ood"


@pytest.fixture(scope="session")
def _own_project(tmp_path_factory):
    def make():
        for seed, name in enumerate(["plaza", "campus"]):
            tracks_table(seed).to_csv(f"{name}.csv", index=False)
        Path("mine.yaml").write_text(
            "data: {source: files, train: plaza.csv, test: campus.csv}\n"
            "models: {gcrl: {steps: 150, hidden: 32}}\n"
            "baselines: [constant-velocity]\nseeds: 1\n"
        )
        shiftlab.train("mine.yaml")

    return made_once(tmp_path_factory, "project", make)


@pytest.fixture(scope="session")
def _site_run(tmp_path_factory):
    def make():
        data = {"train": [1, 3, 5], "test": 9, "minutes": 3, "stride": 2, "validate_on": 100}
        sweep = {
            "name": "site",
            "data": {"source": "floorplans", **data},
            "models": {"gcrl": {"steps": 100, "batch": 8, "hidden": 32}},
            "baselines": ["constant-velocity"],
        }
        shiftlab.train(sweep, "search.metric=ade@1", "seeds=1", "parallel=1")

    return made_once(tmp_path_factory, "site", make) / "runs/site"


@pytest.fixture
def site_run(_site_run, tmp_path):
    """A finished run on the simulated sites 1, 3 and 5, which was tested on `site-9`."""
    return Path(shutil.copytree(_site_run, tmp_path / "site run"))


@pytest.fixture
def own_run(_own_project, tmp_path):
    """A finished run on two CSV files, which have moved along with it."""
    return Path(shutil.copytree(_own_project, tmp_path / "project"), "runs/mine")


@pytest.fixture
def trained_run(_trained_run, tmp_path):
    """A finished run of two seeds, in another folder than the one it was made in."""
    return Path(shutil.copytree(_trained_run, tmp_path / "moved run"))
