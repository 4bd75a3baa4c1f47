import queue
import signal
import socket
import stat
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.project import Project


@pytest.fixture
def service():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            server.delivered.put(self.headers["Inbox-Event-Id"])
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.delivered = queue.Queue()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def empty(tmp_path):
    with Project(tmp_path / "my project") as project:
        yield project


@pytest.fixture
def project(empty, service):
    (empty.folder / "inbox.toml").write_text(f"""
        sources.orders = {{ provider = "core", secret = "a long enough secret" }}
        destinations.app = {{ url = "http://127.0.0.1:{service.server_port}", sources = "orders" }}
    """)
    return empty


def test_up_delivers_and_keeps_its_data_through_every_kind_of_ending(project, service):
    (project.folder / "worker.py").write_text("raise SystemExit('the wrong worker')")
    up = project.start("up")
    assert project.run("send", "orders").returncode == 0
    event_id = service.delivered.get(timeout=30)
    token = project.folder / ".inbox/admin-token"
    first_token = token.read_text()
    assert stat.S_IMODE(token.stat().st_mode) == 0o600
    assert first_token.strip() not in project.told()
    assert "another `up` is running" in project.run("up").stderr

    up.kill()
    up.wait()
    assert project.processes()
    up = project.start("up")
    assert list(project.events()) == [event_id]

    project.kill_all()
    up.wait()
    up = project.start("up")
    assert list(project.events()) == [event_id]
    assert token.read_text() == first_token

    up.send_signal(signal.SIGINT)
    assert up.wait(60) == 0
    assert project.processes() == []


def test_a_port_in_use_is_named_and_nothing_starts(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = project.run("up", INBOX_ADMIN_LISTEN=address)

    assert result.returncode == 1
    assert f"cannot listen on {address}" in result.stderr
    assert project.processes() == []


def test_a_database_of_ones_own_is_used_and_its_failure_leaves_no_process(project, tmp_path):
    result = project.run("up", INBOX_DATABASE_URL=f"postgresql:///absent?host={tmp_path}")

    assert result.returncode == 1
    assert "`migrate` failed" in result.stderr
    assert [path.name for path in project.folder.glob(".inbox/*-data")] == ["valkey-data"]
    assert project.processes() == []


def test_the_demo_needs_no_config_and_touches_no_real_data(empty, tmp_path):
    up = empty.start("up", "--demo", INBOX_DATABASE_URL=f"postgresql:///real?host={tmp_path}")

    for outcome in ("200 accepted", "200 duplicate", "401", "not in the inbox", "500, then 200"):
        assert outcome in empty.told()
    assert len(events := empty.events()) == 2
    assert min(events) in empty.run("events", "list", "--json").stdout

    up.terminate()
    assert up.wait(60) == 0
    assert empty.processes() == []
    assert not list(empty.folder.glob(".inbox/*-data"))
