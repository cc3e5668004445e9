"""What every webhook shares: how failures are sorted, and that secrets stay secret."""

import logging
import threading
import time
import traceback
from email.utils import formatdate

import pytest

from rackwatch.control.adapters import http
from rackwatch.control.adapters.pagers import build_heartbeat
from rackwatch.control.adapters.protocols import Refused, TryLater
from rackwatch.core.errors import InputError
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from tests.control.adapters.making import page, pager
from tests.services import free_ports
from tests.services.kafka import make_certificate
from tests.support.receiver import Receiver, Reply

SECRET = "s3cretPath"


@pytest.fixture
def post(tmp_path):
    """Sends a page to a secret URL."""

    def send(base, **settings):
        (tmp_path / "url").write_text(f"{base}/hooks/{SECRET}?token={SECRET}2\n")
        pager({"type": "slack", "url_file": "url"} | settings, tmp_path).deliver(page())

    return send


def failure(kind, call, *arguments, **options):
    with pytest.raises(kind) as caught:
        call(*arguments, **options)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return caught.value


@pytest.mark.parametrize(
    ("status", "kind"),
    [(s, Refused) for s in (400, 401, 403, 404, 410)] + [(s, TryLater) for s in (408, 429, 500)],
)
def test_an_error_is_sorted_and_quoted_without_the_url(receiver, post, caplog, status, kind):
    caplog.set_level(logging.DEBUG)
    receiver.answer = lambda request: Reply(status, f"no_service\nat {request.path}")
    assert f"Slack answered {status}: no_service at" in str(failure(kind, post, receiver.url))
    assert SECRET not in caplog.text


@pytest.mark.parametrize(
    ("header", "after_s"), [("7", 7), ("86400", 600), ("soon", None), ("-1", None), ("nan", None)]
)
def test_retry_after_is_honoured_within_reason(receiver, post, header, after_s):
    receiver.answer = lambda _: Reply(429, headers=[("Retry-After", header)])
    assert failure(TryLater, post, receiver.url).after_s == after_s


def test_retry_after_may_be_a_date(receiver, post):
    date = formatdate(time.time() + 500, usegmt=True)
    receiver.answer = lambda _: Reply(503, headers=[("Retry-After", date)])
    assert 200 < failure(TryLater, post, receiver.url).after_s <= 500


def test_a_redirect_is_not_followed(receiver, post):
    receiver.answer = lambda _: Reply(307, headers=[("Location", f"{receiver.url}/other")])
    assert "final URL" in str(failure(Refused, post, receiver.url))
    assert len(receiver.requests) == 1


def test_a_server_that_is_away_or_misbehaves_means_try_later(receiver, post, monkeypatch):
    away = f"http://127.0.0.1:{free_ports(1)[0]}"
    assert "cannot reach Slack" in str(failure(TryLater, post, away))
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 1)
    assert "did not end" in str(failure(TryLater, post, receiver.url))
    receiver.answer = lambda _: None
    assert "failed" in str(failure(TryLater, post, receiver.url))
    over = threading.Event()
    receiver.answer = lambda _: over.wait(60) and None
    assert "within 0.1 s" in str(failure(TryLater, post, receiver.url, timeout_s=0.1))
    over.set()


@pytest.mark.parametrize(
    "base",
    ["", "ftp://127.0.0.1", "http://[", "http://127.0.0.1:x", "http://a:b@127.0.0.1", "a\nb", "é"],
)
def test_a_bad_url_file_is_named_and_never_quoted(post, tmp_path, base):
    assert f"{tmp_path}/url must hold" in str(failure(TryLater, post, base))


def test_a_secret_file_is_read_at_each_use(receiver, tmp_path):
    slack = pager({"type": "slack", "url_file": "url"}, tmp_path)
    assert "No such file" in str(failure(TryLater, slack.deliver, page()))
    for path in ("/old", "/new"):
        (tmp_path / "url").write_text(receiver.url + path)
        slack.deliver(page())
    assert [request.path for request in receiver.requests] == ["/old", "/new"]


def test_a_certificate_must_be_trusted(post, tmp_path):
    with Receiver(make_certificate(tmp_path / "ca.pem")) as receiver:
        assert "`ca_file`" in str(failure(TryLater, post, receiver.url))
        assert "gone.pem" in str(failure(TryLater, post, receiver.url, ca_file="gone.pem"))
        post(receiver.url, ca_file="ca.pem")
        assert len(receiver.requests) == 1


def test_only_the_site_files_proxy_is_used(receiver, post, monkeypatch):
    with Receiver() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        post(receiver.url)
        assert (len(receiver.requests), len(proxy.requests)) == (1, 0)
        post(receiver.url, proxy=proxy.url)
        assert (len(receiver.requests), len(proxy.requests)) == (1, 1)


def test_a_heartbeat_is_one_post(receiver):
    assert build_heartbeat(Site()) is None
    beat = build_heartbeat(parse(Site, {"heartbeat": {"url": f"{receiver.url}/ping"}}))
    assert receiver.requests == []
    beat()
    assert [request.path for request in receiver.requests] == ["/ping"]


LOCAL = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("site", "message"),
    [
        ({"scheduler": {"type": "pbs"}}, "unknown type 'pbs'; choose from kubernetes, slurm"),
        ({"pagers": {"a": "slack"}}, "pagers.a: put `type` under it"),
        ({"scheduler": {"evict": True}}, "scheduler: put `type` under it"),
        ({"scheduler": {"type": "slurm", "signl": "USR1"}}, "did you mean 'signal'"),
        ({"scheduler": {"type": "slurm", "signal": "KILL"}}, "not 'KILL'"),
        ({"scheduler": {"type": "webhook", "url": LOCAL}}, "secret_file"),
        ({"pagers": {"a": {"type": "slack", "url": LOCAL}}}, "did you mean 'url_file'"),
        ({"pagers": {"a": {"type": "alertmanager", "urls": []}}}, "at least 1"),
        ({"pagers": {"a": {"type": "alertmanager", "urls": [LOCAL], "user": "u"}}}, "together"),
        ({"heartbeat": {"timeout_s": 1}}, "`url` or `url_file`"),
    ],
)
def test_a_mistake_in_the_settings_is_explained(site, message):
    with pytest.raises(InputError, match=message):
        parse(Site, site)
