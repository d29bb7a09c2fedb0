"""A run's store on a server with quirks and outages. Waiting only moves a simulated clock."""

import io
import re
import socket
import time
from collections import defaultdict
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from support import SMALL
from werkzeug import Request, Response

import shiftlab
from shiftlab.core.errors import ShiftlabError
from shiftlab.execution import runner
from shiftlab.storage import lease, s3
from shiftlab.storage.folder import open_store

URI = "s3://lab/run"


class Clock:
    def __init__(self):
        self.now, self.on_sleep = 1000.0, lambda: None

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.now += seconds
        self.on_sleep()


class FaultyServer:
    """Stands before moto. `fault` sees each request first, and may answer in moto's place."""

    def __init__(self, moto, clock):
        self.moto, self.clock, self.fault = moto, clock, lambda request: None
        self.requests, self.written_at, self.etag_prefix = [], {}, ""

    def __call__(self, environ, start_response):
        self.requests.append(request := Request(environ))
        request.get_data()
        return (self.fault(request) or self.forward(request))(environ, start_response)

    def forward(self, request):
        environ = request.environ | {"wsgi.input": io.BytesIO(request.data)}
        if tag := environ.get("HTTP_IF_MATCH"):
            environ["HTTP_IF_MATCH"] = tag.replace(self.etag_prefix, "")
        response = Response.from_app(self.moto, environ, buffered=True)
        if etag := response.headers.get("ETag"):
            response.headers["ETag"] = f'"{self.etag_prefix}{etag[1:]}'
            if request.method == "PUT":
                self.written_at[request.path] = self.clock.now
            age = self.clock.now - self.written_at[request.path]
            response.headers["Last-Modified"] = formatdate(time.time() - age, usegmt=True)
        elif "list-type" in request.args:
            quote = rb'<ETag>(?:"|&quot;|&#34;)'
            response.data = re.sub(quote, rb"\g<0>" + self.etag_prefix.encode(), response.data)
        return response

    def fail(self, seconds, fault):
        """Let a fault hit all machines but the rival for some time."""
        end = self.clock.now + seconds
        self.fault = lambda r: fault(self, r) if self.clock.now < end and not rivals(r) else None

    def fail_once(self, method, name, fault):
        def once(request):
            if (request.method, request.path) == (method, f"/lab/run/{name}"):
                self.fault = lambda request: None
                return fault(self, request)
            return None

        self.fault = once


def rivals(request):
    return "Credential=rival/" in request.headers["Authorization"]


def refusal(status, code):
    return Response(f"<Error><Code>{code}</Code><Message>No</Message></Error>", status)


def slow_down(server, request):
    return refusal(503, "SlowDown")


def bad_gateway(server, request):
    return Response("<html>A proxy's page", 502)


def conflict(server, request):
    return refusal(409, "ConditionalRequestConflict")


def hang_up(server, request):
    request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
    return Response()


def time_out(server, request):
    server.clock.now += s3.READ_TIMEOUT
    return hang_up(server, request)


def lose_reply(server, request):
    server.forward(request)
    return hang_up(server, request)


def cut_reply(server, request):
    response = server.forward(request)
    response.response = [response.data[:1]]
    return response


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in ("shiftlab.storage.s3", "shiftlab.storage.lease", "botocore.endpoint"):
        monkeypatch.setattr(f"{module}.time", clock)
    monkeypatch.setattr(s3, "random", SimpleNamespace(uniform=max))
    monkeypatch.setattr(s3, "_SERVERS", defaultdict(s3._Server))
    return clock


@pytest.fixture
def aws_app(aws_app, clock):
    return FaultyServer(aws_app, clock)


@pytest.fixture
def server(aws_app, bucket):
    yield aws_app
    aws_app.fault = lambda request: None


@pytest.fixture
def store(server):
    return open_store(URI)


@pytest.fixture
def rival(store, move, monkeypatch):
    """The same run on another machine, which outages spare."""
    move("rival")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "rival")
    s3._SERVERS.clear()
    return open_store(URI)


def stored(bucket):
    return {o.key.removeprefix("run/"): o.get()["Body"].read() for o in bucket.objects.all()}


def write(store, content, name="run.json"):
    store.write(store.path / name, content)


@pytest.mark.parametrize("quoted", [False, True], ids=["as Ceph", "as HTTP"])
def test_a_lease_is_renewed_and_taken_over_with_either_spelling_of_a_tag(
    quoted, server, store, rival, bucket, clock
):
    def strict(request):
        if "checksum" in str(request.headers).lower():
            return refusal(400, "InvalidArgument")
        if (tag := request.headers.get("If-Match")) and tag.startswith('"') != quoted:
            return refusal(412, "PreconditionFailed")
        return None

    server.fault = strict
    with store.locked():
        clock.sleep(100)
        write(store, "first")
        clock.sleep(100)
        assert rival.holder()
        clock.sleep(100)
        with rival.locked():
            write(rival, "second")
    server.fault = lambda request: None
    assert stored(bucket) == {"run.json": b"second"}


def test_a_server_without_conditional_writes_is_named(server, store, bucket, clock):
    server.fault = lambda r: "If-Match" in r.headers and refusal(412, "PreconditionFailed")
    with store.locked():
        clock.sleep(100)
        with pytest.raises(ShiftlabError, match="does not support conditional writes"):
            write(store, "first")
    assert "run.json" not in stored(bucket)


@pytest.mark.parametrize("fault", [slow_down, bad_gateway, hang_up, time_out])
def test_a_minutes_outage_loses_neither_a_write_nor_the_lease(
    fault, server, store, rival, bucket, clock
):
    holders = []
    with store.locked():
        clock.sleep(lease.RENEWAL_SECONDS)  # it begins just before a renewal
        server.fail(60, fault)
        clock.on_sleep = lambda: holders.append(rival.holder())
        write(store, "kept")
        clock.sleep(lease.RENEWAL_SECONDS)
    assert clock.now > 1080
    assert all(holders)
    assert stored(bucket) == {"run.json": b"kept"}


def test_renewals_go_on_after_they_have_failed(server, store, rival, clock):
    holders = []
    stop = SimpleNamespace(wait=lambda seconds: clock.sleep(seconds) or clock.now > 1300)
    with store.locked():
        server.fail(60, slow_down)
        clock.on_sleep = lambda: holders.append(rival.holder())
        store._lease._renew_periodically(stop)
    assert {bool(holder) for holder in holders} == {True}


def test_a_write_that_waits_is_not_sent_after_a_takeover(server, store, rival, bucket, clock):
    def suspend_and_take_over():
        clock.on_sleep = lambda: None
        clock.now += lease.LEASE_SECONDS + 1
        with rival.locked():
            write(rival, "the rival's")

    with store.locked():
        server.fail_once("PUT", "run.json", slow_down)
        clock.on_sleep = suspend_and_take_over
        with pytest.raises(ShiftlabError, match="has taken over"):
            write(store, "stale")
    assert stored(bucket) == {"run.json": b"the rival's"}


@pytest.mark.parametrize("fault", [conflict, lose_reply])
def test_taking_renewing_and_releasing_a_lease_are_repeated(fault, server, store, bucket, clock):
    server.fail_once("PUT", ".lock", fault)
    with store.locked():
        clock.sleep(100)
        server.fail_once("PUT", ".lock", fault)
        write(store, "kept")
        server.fail_once("DELETE", ".lock", fault)
    assert stored(bucket) == {"run.json": b"kept"}


def test_a_race_for_a_lease_has_one_winner_and_a_repeated_release_spares_it(
    server, store, rival, clock
):
    server.fail_once("PUT", ".lock", lambda *_: rival._lease._acquire(Exception))
    with pytest.raises(ShiftlabError, match="Another command is working"), store.locked():
        pass
    clock.sleep(lease.LEASE_SECONDS + 1)
    with store.locked():
        server.fail_once("DELETE", ".lock", lose_reply)
        clock.on_sleep = lambda: rival._lease._acquire(Exception)
    assert store.holder()


def test_a_long_outage_is_announced_and_waited_for_once(server, store, bucket, clock, caplog):
    with store.locked():
        write(store, "kept")
        server.fail(1000, slow_down)
        for _ in range(2):
            with pytest.raises(ShiftlabError, match=r"s3://lab/run: .*SlowDown.* to resume"):
                write(store, "lost")
    assert 90 <= clock.now - 1000 < 120
    assert caplog.text.count("Trying again for up to") == 1
    clock.sleep(1000)
    assert stored(bucket)["run.json"] == (store.path / "run.json").read_bytes() == b"kept"
    server.fail(60, slow_down)
    assert store.names() == {"run.json"}


def test_ctrl_c_ends_the_wait_for_an_outage(server, store, clock):
    def interrupt():
        clock.on_sleep = lambda: None
        raise KeyboardInterrupt

    with store.locked():
        server.fail(1000, hang_up)
        clock.on_sleep = interrupt
        with pytest.raises(KeyboardInterrupt):
            write(store, "lost")
    assert clock.now - 1000 < 5


def test_a_wrong_address_and_a_refusal_are_not_waited_for(server, clock):
    for fault in (hang_up, lambda *_: refusal(403, "AccessDenied")):
        server.fail(1000, fault)
        with pytest.raises(ShiftlabError, match=URI):
            open_store(URI)
    assert clock.now - 1000 < 5


def test_only_changed_files_are_fetched_when_etags_are_no_md5(server, store, rival, bucket):
    def fetched(store):
        server.requests.clear()
        with store.locked():
            paths = {r.path for r in server.requests if r.method == "GET"}
        return {path.removeprefix("/lab/run/") for path in paths} - {"/lab", ".lock"}

    server.etag_prefix = "kms"
    with store.locked():
        for name in ("run.json", "a", "b"):
            write(store, name, name)
    assert fetched(store) == set()
    server.fail_once("GET", "run.json", cut_reply)
    assert fetched(rival) == {"run.json", "a", "b"}
    with store.locked():
        write(store, "changed", "a")
    (rival.path / "b").write_text("damaged")
    assert fetched(rival) == {"a", "b"}
    assert {name: (rival.path / name).read_bytes() for name in stored(bucket)} == stored(bucket)


@pytest.mark.usefixtures("few_steps")
def test_a_training_ends_well_though_no_checkpoint_can_be_written(server, monkeypatch, caplog):
    monkeypatch.setattr(runner, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    server.fault = lambda r: "/checkpoints/" in r.path and slow_down(server, r)
    quick = "models={erm: {}}", "baselines=[]", "seeds=1", "data.alpha.test=[1]"
    assert set(shiftlab.train("ood", *SMALL, *quick, out=URI).model) == {"erm"}
    assert caplog.text.count("Going on without updating a checkpoint") == 1
