"""Every path starts at the site file, and every URL is checked without being quoted."""

import traceback
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

from rackwatch.core.connections.tls import tls_context
from rackwatch.core.errors import InputError
from rackwatch.core.settings.base import load, parse
from rackwatch.core.settings.site import Site

LOCAL = "https://127.0.0.1:1"
SECRET = "s3cret"

_LOGIN = {"user": "u", "password_file": "f", "ca_file": "f"}
_EXPORTER = {"url": LOCAL, "token_file": "f", "mappings": ["f"], **_LOGIN}
_WEBHOOK = {"type": "webhook", "url_file": "f", "secret_file": "f", "ca_file": "f"}
_TLS = {"tls": True, "certificate_file": "f", "key_file": "f"}
WITH_PATHS = {
    "pagers": {
        "a": {"type": "pagerduty", "url": LOCAL, "key_file": "f"},
        "b": {"type": "alertmanager", "urls": LOCAL, **_LOGIN},
        "c": {"type": "alertmanager", "urls": LOCAL, "token_file": "f"},
        "d": {"type": "slack", "url_file": "f"},
        "e": _WEBHOOK,
    },
    "heartbeat": {"url_file": "f"},
    "agent": {"token_file": "f", "ca_file": "f", "scrape": [_EXPORTER], "federate": [_EXPORTER]},
    "server": {"token_file": "f", "tokens": {"a": {"file": "f", "rights": ["read"]}}},
    "kafka": {"brokers": "127.0.0.1:1", **_TLS, **_LOGIN},
    "store": {"url": LOCAL, **_LOGIN},
}


def paths_in(value):
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, dict):
        value = tuple(value.values())
    if isinstance(value, tuple):
        return {path for each in value for path in paths_in(each)}
    return {value} if isinstance(value, Path) else set()


@pytest.mark.parametrize(
    "scheduler",
    [
        {"type": "slurm", "bin_dir": "f", "conf_file": "f"},
        {"type": "kubernetes", "kubeconfig": "f"},
        _WEBHOOK,
    ],
)
def test_every_relative_path_starts_at_the_site_file(tmp_path, monkeypatch, scheduler):
    monkeypatch.chdir(tmp_path)
    Path("etc").mkdir()
    Path("etc/site.yaml").write_text(yaml.safe_dump(WITH_PATHS | {"scheduler": scheduler}))
    assert paths_in(load(Site, Path("etc/site.yaml"))) == {tmp_path / "etc/f"}


def test_with_no_file_paths_start_at_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert paths_in(parse(Site, WITH_PATHS)) == {tmp_path / "f"}


def test_absolute_paths_and_links_are_left_alone(tmp_path):
    (tmp_path / "version1").mkdir()
    (tmp_path / "version1/site.yaml").write_text("agent: {token_file: token, ca_file: /ca.pem}")
    for name in ("site.yaml", "token"):
        (tmp_path / name).symlink_to(f"version1/{name}")
    assert paths_in(load(Site, tmp_path / "site.yaml")) == {tmp_path / "token", Path("/ca.pem")}


def refusal(site):
    with pytest.raises(InputError) as caught:
        parse(Site, site)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (f"127.0.0.1/hooks/{SECRET}", "not an HTTP address"),
        (f"me:{SECRET}@127.0.0.1", "not an HTTP address"),
        (f"ftp://127.0.0.1/{SECRET}", "not an HTTP address"),
        (f"https://127.0.0.1:{SECRET}", "not an HTTP address"),
        (f"https://[{SECRET}]/", "not an HTTP address"),
        (f"https://me:{SECRET}@127.0.0.1", "keep credentials out"),
    ],
)
def test_a_bad_url_is_named_by_its_place_and_never_quoted(url, message):
    site = {
        "actions": {"paging": {"links": {"Console": url}}},
        "pagers": {"a": {"type": "alertmanager", "urls": [url]}},
        "heartbeat": {"url": url, "proxy": url},
        "agent": {"to": url, "scrape": [{"url": url}]},
        "store": {"url": url},
    }
    lines = refusal(site).splitlines()
    assert {line.partition(":")[0] for line in lines if message in line} == {
        "actions.paging.links.Console",
        "pagers.a.alertmanager.urls[0]",
        "heartbeat.url",
        "heartbeat.proxy",
        "agent.to",
        "agent.scrape[0].url",
        "store.url",
    }


def test_only_the_agent_s_destination_must_be_plain_ascii():
    url = f"{LOCAL}/d/salle-é?title=hot racks"
    site = parse(Site, {"actions": {"paging": {"links": {"Grafana": url}}}})
    assert site.actions.paging.links == {"Grafana": url}
    assert "no spaces" in refusal({"agent": {"to": f"{LOCAL}/a b"}})


def test_a_url_that_a_slip_made_into_a_key_is_not_quoted():
    site = yaml.safe_load(f"heartbeat: {{url:{LOCAL}/{SECRET}}}")
    assert "did you mean 'url'" in refusal(site)


def test_a_url_may_hold_a_query_unless_paths_are_added_to_it():
    url = f"{LOCAL}/?key={SECRET}"
    assert parse(Site, {"heartbeat": {"url": url}}).heartbeat.url == url
    assert "keep credentials out" in refusal({"agent": {"to": url}})


def test_a_bad_ca_file_is_named_with_its_cause(tmp_path):
    with pytest.raises(InputError, match=r"ca\.pem: No such file"):
        tls_context(tmp_path / "ca.pem", InputError)
    (tmp_path / "ca.pem").write_text("words")
    with pytest.raises(InputError, match=r"ca\.pem: not PEM"):
        tls_context(tmp_path / "ca.pem", InputError)
