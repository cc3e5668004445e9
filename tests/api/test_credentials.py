"""Scopes, TLS and the reloading of both."""

import signal
import ssl
import subprocess
import sys
from contextlib import closing

import httpx
import numpy as np
import pytest

from rackwatch.api.client import Client
from rackwatch.api.credentials import Credentials
from rackwatch.api.tokens import find_token
from rackwatch.collectors.http_sink import HttpSink
from rackwatch.core import frames
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.server import ServerSettings
from rackwatch.core.times import now_ms
from tests.collectors.endpoints import certificate
from tests.deploy.checks import DEPLOY, run
from tests.support.serving import Serving, body_of, eventually, power

SITE = """
racks: [{name: r1, nodes: "n[1-2]"}]
server:
  tls: {cert_file: ca.pem, key_file: key.pem}
  tokens:
    nodes: {file: nodes, rights: [ingest], speaks_for: nodes}
    plant: {file: plant, rights: [ingest], speaks_for: plant}
    spare: {file: spare, rights: [ingest]}
    admin: {file: admin, rights: [read]}
"""
TLS = {"cert_file": "ca.pem", "key_file": "key.pem"}


@pytest.fixture(autouse=True)
def _no_token_from_the_environment(monkeypatch):
    monkeypatch.delenv("RACKWATCH_TOKEN", raising=False)


def trusting(pem):
    return httpx.Client(verify=ssl.create_default_context(cafile=pem), trust_env=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    certificate(folder)
    (folder / "site.yaml").write_text(SITE)
    for name in ("nodes", "plant", "spare", "admin"):
        (folder / name).write_text(f"{name}-secret")
    return folder


@pytest.fixture(scope="module")
def service(folder):
    serving = Serving(folder, "--config", folder / "site.yaml", "--role", "api")
    serving.http.close()
    serving.http = trusting(folder / "ca.pem")
    serving.http.headers["authorization"] = "Bearer admin-secret"
    with serving:
        yield serving


def leak(at_ms=None):
    return Block.at(at_ms or now_ms(), Schema("t", "loop", ("leak",)), ["r1"], np.ones((1, 1)))


def post(service, token, body, *content_type):
    return service.post(body, *content_type, authorization=f"Bearer {token}-secret")


def test_a_node_does_not_speak_for_the_plant(service):
    mixed = post(service, "nodes", body_of(leak(), power("n1", [1, 2]))).json()
    assert (mixed["samples"], [each["frame"] for each in mixed["refused"]]) == (2, [0])
    table = f"timestamp,rack,leak\n{now_ms() // 1000},r1,1\n"
    for body in ([body_of(leak())], [body_of(leak()) * 3000], [table, "text/csv"]):
        refusal = post(service, "nodes", *body)
        assert refusal.status_code == 403
        assert "r1: the token 'nodes' speaks for nodes" in refusal.json()["error"]
        assert post(service, "plant", *body).status_code == 200


def test_an_agent_says_why_it_was_refused_goes_on_and_takes_up_a_better_token(
    service, folder, caplog
):
    tokens, sent = ["nodes-secret"], list(frames.encode(leak()))
    with closing(HttpSink(service.url, lambda: tokens[-1], folder / "ca.pem")) as sink:
        sink.send(sent)  # Returning lets the spool move on.
        assert "speaks for nodes" in caplog.text
        before = service.get("status")["counters"]["ingest_frames"]
        tokens.append("plant-secret")
        sink.send(sent)
    assert service.get("status")["counters"]["ingest_frames"] == before + 1


def test_commands_and_the_probe_reach_a_private_ca(service, folder, monkeypatch):
    monkeypatch.setenv("RACKWATCH_TOKEN", "admin-secret")
    monkeypatch.delenv("RACKWATCH_CA_FILE", raising=False)
    plain = service.url.replace("https:", "http:")
    for url, cure in ((service.url, "RACKWATCH_CA_FILE"), (plain, "use https")):
        with Client(url) as client, pytest.raises(UnavailableError, match=cure):
            client.get("status")
        run(sys.executable, DEPLOY / "probe", f"{url}/healthz")
    monkeypatch.setenv("RACKWATCH_CA_FILE", str(folder / "ca.pem"))
    with Client(service.url) as client:
        assert client.get("status")["roles"] == ["api"]


def test_tokens_are_replaced_and_revoked_without_a_restart(service, folder):
    def status(token):
        return post(service, token, body_of(power("n1", [1]))).status_code

    (folder / "site.yaml").write_text("rakcs: []")
    (folder / "spare").write_text("newer-secret")
    eventually(lambda: status("newer") == 200)
    assert status("spare") == 401
    (folder / "site.yaml").write_text(SITE.replace("    spare:", "    # spare:"))
    service.process.send_signal(signal.SIGHUP)
    eventually(lambda: status("newer") == 401)
    assert status("nodes") == 200


def test_a_renewed_certificate_is_taken_up_and_half_of_one_is_not(service, folder, tmp_path):
    def is_trusted_by(pem):
        with trusting(pem) as http:
            try:
                return http.get(f"{service.url}/healthz").is_success
            except httpx.ConnectError:
                return False

    pem, key = certificate(tmp_path)
    key.replace(folder / "key.pem")
    eventually(lambda: "is not the key of" in (service.get("status")["settings"]["error"] or ""))
    assert is_trusted_by(folder / "ca.pem") and not is_trusted_by(pem)
    (folder / "ca.pem").write_bytes(pem.read_bytes())
    eventually(lambda: is_trusted_by(pem))


def settings(folder, **given):
    return parse(ServerSettings, given, directory=folder)


def test_a_reload_fails_closed(tmp_path):
    def tokens(*names):
        return settings(tmp_path, tokens={n: {"file": n, "rights": ["read"]} for n in names})

    def valid():
        return [n for n in "abc" if find_token(credentials.tokens, n.encode())]

    for name in "abc":
        (tmp_path / name).write_text(name)
    credentials = Credentials(tokens(*"abc"))
    (tmp_path / "a").unlink()
    with pytest.raises(InputError, match=r"server\.tokens\.a\.file"):
        credentials.reload(tokens(*"abc"))
    assert valid() == ["b", "c"]
    (tmp_path / "c").write_text("b")
    with pytest.raises(InputError, match="the same token"):
        credentials.reload(tokens(*"bc"))
    assert valid() == []
    with pytest.raises(InputError, match="every request is refused"):
        credentials.reload(tokens())
    assert credentials.needs_token


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"cert_file": "absent"}, "cert_file: .*absent: No such file"),
        ({"cert_file": "key.pem"}, "cert_file: .* no certificate"),
        ({"key_file": "ca.pem"}, "key_file: .* no private key"),
        ({"key_file": "locked.pem"}, "key_file: .* has a passphrase"),
    ],
)
def test_a_bad_certificate_or_key_is_named(tmp_path, files, cause):
    _, key = certificate(tmp_path)
    lock = ["openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:word"]
    (tmp_path / "locked.pem").write_bytes(subprocess.check_output(lock))
    with pytest.raises(InputError, match=cause):
        Credentials(settings(tmp_path, tls=TLS | files))
