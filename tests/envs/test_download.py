import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pooch
import pytest

from shiftlab.core.errors import DataError
from shiftlab.envs.sources.data_folder import checksums_of
from shiftlab.envs.sources.download import locate

CHECKSUMS = {"a.txt": hashlib.sha256(b"right").hexdigest()}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Yields the folder that a loopback server serves, and its address."""
    served = tmp_path / "served"
    served.mkdir()
    monkeypatch.delenv("SHIFTLAB_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        yield served, f"http://127.0.0.1:{http.server_port}/"
        http.shutdown()


def test_a_file_is_downloaded_once_and_again_if_the_cache_is_damaged(server):
    served, url = server
    (served / "a.txt").write_text("right")
    locate("set", CHECKSUMS, url)["a.txt"].write_text("damaged")
    assert locate("set", CHECKSUMS, url)["a.txt"].read_text() == "right"
    (served / "a.txt").unlink()
    assert locate("set", CHECKSUMS, url)["a.txt"].read_text() == "right"


def test_a_wrong_download_is_not_kept(server, tmp_path):
    served, url = server
    (served / "a.txt").write_text("wrong")
    with pytest.raises(DataError, match="checksum is wrong"):
        locate("set", CHECKSUMS, url)
    assert not list((tmp_path / "cache").rglob("*.txt"))


def test_a_failed_download_says_what_to_put_where(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SHIFTLAB_DATA", "mine")
    with pytest.raises(DataError) as error:
        locate("set", CHECKSUMS, server[1])
    assert f"Put a.txt in {tmp_path / 'mine' / 'set'}" in str(error.value)


def test_the_users_folder_comes_first(server, tmp_path, monkeypatch):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "a.txt").write_text("my own")
    monkeypatch.setenv("SHIFTLAB_DATA", ".")
    assert locate("set", CHECKSUMS, server[1])["a.txt"].read_text() == "my own"


def test_a_name_is_quoted_in_its_address(server):
    served, url = server
    (served / "Xi'an #1").mkdir()
    (served / "Xi'an #1" / "a.txt").write_text("right")
    paths = locate("set", {"Xi'an #1/a.txt": CHECKSUMS["a.txt"]}, url)
    assert paths["Xi'an #1/a.txt"].read_text() == "right"


def test_many_missing_files_are_counted(server):
    with pytest.raises(DataError, match=r"Put \S+ and the other 80 missing files of http"):
        locate("dut", checksums_of("dut"), server[1])


def test_every_packaged_checksum_belongs_to_one_data_set():
    counts = {"dut": 81, "hermes": 8, "sdd": 22, "sdd-trajnet": 48, "sind": 3}
    assert {name: len(checksums_of(name)) for name in counts} == counts
