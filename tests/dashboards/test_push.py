"""`rackwatch dashboards push`, against a loopback stand-in for Grafana's HTTP API."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from rackwatch.cli.dashboards import push
from rackwatch.core.errors import InputError, UnavailableError
from tests.services import free_ports
from tests.support.grafana import ALL_BOARDS, BOARDS
from tests.support.receiver import Receiver, Reply
from tests.support.serving import RACKWATCH, environment

TOKEN = "glsa_secret"


class Grafana(Receiver):
    """Behind the path /grafana, as a proxy may put it."""

    def __init__(self):
        super().__init__()
        self.url += "/grafana"
        self.folders, self.dashboards = set(), {}
        self.answer = self._serve
        posts = self.RequestHandlerClass

        class Handler(posts):
            def do_GET(self):
                self.headers["Content-Length"] = "0"
                self.do_POST()

        self.RequestHandlerClass = Handler

    def _serve(self, request):
        status, body = self._route(request, request.path.removeprefix("/grafana/api/"))
        return Reply(status, json.dumps(body), (("Content-Type", "application/json"),))

    def _route(self, request, path):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"message": "Invalid API key"}
        if path == "folders" and request.json["uid"] not in self.folders:
            self.folders.add(request.json["uid"])
            return 200, request.json
        if path.startswith("folders/") and (uid := path.partition("/")[2]) in self.folders:
            return 200, {"uid": uid}
        if path != "dashboards/db" or request.json.get("folderUid") not in self.folders:
            return 404, {"message": "not found"}
        dashboard = request.json["dashboard"]
        if dashboard["uid"] in self.dashboards and not request.json.get("overwrite"):
            return 412, {"message": "changed by someone else"}
        self.dashboards[dashboard["uid"]] = (request.json["folderUid"], dashboard)
        return 200, {"uid": dashboard["uid"], "status": "success"}


@pytest.fixture
def grafana(monkeypatch):
    monkeypatch.setenv("GRAFANA_TOKEN", TOKEN)
    with Grafana() as server:
        yield server


def installed(folder, boards=ALL_BOARDS):
    return {board["uid"]: (folder, board) for board in boards.values()}


def test_a_site_gets_only_the_dashboards_of_its_data_source(grafana):
    push(grafana.url, source="prometheus")
    assert list(grafana.dashboards) == ["rackwatch-overview"]
    grafana.dashboards.clear()
    push(grafana.url, source="clickhouse")
    assert grafana.dashboards == installed("rackwatch", BOARDS)


def test_a_second_push_updates_in_place(grafana, capsys):
    push(grafana.url, "gpus")
    push(f"{grafana.url}/", "gpus")
    assert grafana.dashboards == installed("gpus")
    assert capsys.readouterr().out.count(f"{grafana.url}/d/rackwatch-fleet\n") == 2


def test_the_wheel_carries_the_dashboards(grafana, tmp_path):
    builder = WheelBuilder(str(Path(__file__).parents[2]))
    [wheel] = builder.build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    variables = environment(PYTHONPATH=str(tmp_path / "site"), GRAFANA_URL=grafana.url)
    where = [sys.executable, "-c", "import rackwatch; print(rackwatch.__file__)"]
    assert os.fsencode(tmp_path) in subprocess.check_output(where, env=variables, cwd=tmp_path)
    subprocess.run([*RACKWATCH, "dashboards", "push"], env=variables, cwd=tmp_path, check=True)
    assert grafana.dashboards == installed("rackwatch")


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        (Reply(401, '{"message": "no"}'), InputError, "check GRAFANA_TOKEN"),
        (Reply(403, '{"message": "Access denied"}'), InputError, "Access denied.*an Editor's"),
        (Reply(400, '{"message": "provisioned dashboard"}'), InputError, "provisioned dashboard"),
        (Reply(200, "<p>Log in", (("Content-Type", "text/html"),)), InputError, "not from Grafana"),
        (Reply(503, "busy"), UnavailableError, "push again later"),
        (None, UnavailableError, "cannot reach"),
    ],
)
def test_a_refusal_is_explained(grafana, reply, error, words):
    grafana.answer = lambda _: reply
    with pytest.raises(error, match=words) as raised:
        push(grafana.url)
    assert TOKEN not in str(raised.value)


def test_bad_input_sends_nothing(grafana, monkeypatch):
    address = grafana.url.removeprefix("http://")
    for url in (address, f"http://admin:hunter2@{address}", "http://127.0.0.1:port"):
        with pytest.raises(InputError, match="address alone") as raised:
            push(url)
        assert "hunter2" not in str(raised.value)
    with pytest.raises(InputError, match="folder's UID"):
        push(grafana.url, "a/b")
    with pytest.raises(UnavailableError, match="cannot reach"):
        push(f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.delenv("GRAFANA_TOKEN")
    with pytest.raises(InputError, match="set GRAFANA_TOKEN"):
        push(grafana.url)
    assert grafana.requests == []
