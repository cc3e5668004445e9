"""Who gets in, and under what name. Requests are handed straight to the middleware."""

import asyncio

import httpx
import pytest
from starlette.responses import PlainTextResponse

from rackwatch.api.access import Access
from rackwatch.api.credentials import Credentials
from rackwatch.core.errors import InputError
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.server import ServerSettings

PROXY = {"addresses": ["127.0.0.8/30"]}
TOKENS = {"sso": {"file": "token", "rights": ["operate"]}}
SSO = [("authorization", "Bearer s3cret")]
ADA = [("x-forwarded-user", "ada")]


async def echo_user(scope, receive, send):
    await PlainTextResponse(scope["user"])(scope, receive, send)


@pytest.fixture
def change(tmp_path, monkeypatch):
    """The name that a change is recorded under, or the status that refuses it."""
    monkeypatch.delenv("RACKWATCH_TOKEN", raising=False)
    (tmp_path / "token").write_text("s3cret\n")

    def attempt(headers=(), peer="127.0.0.1", **server):
        settings = parse(ServerSettings, server, directory=tmp_path)
        app = Access(echo_user, Credentials(settings))

        async def post():
            transport = httpx.ASGITransport(app, client=(peer, 1))
            async with httpx.AsyncClient(transport=transport) as http:
                return await http.post("http://localhost:8460/api/v1/commands", headers=headers)

        reply = asyncio.run(post())
        return reply.text if reply.is_success else reply.status_code

    return attempt


def test_a_claimed_name_counts_only_without_tokens_and_is_marked(change):
    claim = [("rackwatch-user", "oncall%20(token)")]
    assert change() == "someone (unverified)"
    assert change(claim) == "oncall (token) (unverified)"
    assert change([("rackwatch-user", "a%0Ab")]) == 400
    assert change(claim + SSO, tokens=TOKENS) == "sso (token)"
    assert change(claim + SSO, token_file="token") == "default (token)"


def test_a_user_header_is_believed_only_from_the_proxy_and_grants_nothing(change):
    server = {"tokens": TOKENS, "proxy": PROXY}
    assert change(SSO + ADA, "127.0.0.9", **server) == "ada (proxy, token sso)"
    assert change(ADA, "127.0.0.9", proxy=PROXY) == "ada (proxy)"
    assert change([*SSO, *ADA, ("x-forwarded-for", "127.0.0.9")], **server) == "sso (token)"
    assert change(SSO + ADA, "::1", **server) == "sso (token)"
    assert change(SSO + ADA, "127.0.0.9", tokens=TOKENS) == "sso (token)"
    assert change(ADA, "127.0.0.9", **server) == 401
    assert change(SSO + ADA + ADA, "127.0.0.9", **server) == 400


@pytest.mark.parametrize("server", [{}, {"tokens": TOKENS}])
@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"origin": "http://localhost:8460"}, True),
        ({"origin": "https://proxy.example", "sec-fetch-site": "same-origin"}, True),
        ({"origin": "http://localhost:3000"}, False),
        ({"origin": "http://localhost:3000", "sec-fetch-site": "same-site"}, False),
        ({"sec-fetch-site": "cross-site"}, False),
        ({"origin": "null"}, False),
    ],
)
def test_only_our_own_pages_make_changes(change, server, headers, allowed):
    assert (change([*headers.items(), *SSO], **server) != 403) == allowed


@pytest.mark.parametrize("host", ["rebound.example", "localhost.example", "127.0.0.1.example"])
def test_a_name_rebound_to_loopback_is_refused_though_it_is_the_same_origin(change, host):
    assert (
        change({"host": host, "origin": f"http://{host}", "sec-fetch-site": "same-origin"}) == 403
    )


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"tokens": TOKENS, "token_file": "token"}, "the same token as"),
        ({"tokens": {"default": TOKENS["sso"]}}, "choose another"),
        ({"tokens": {"a": {"file": "none", "rights": ["read"]}}}, "server.tokens.a.file"),
        ({"tokens": {"a": {"file": "token", "rights": ["write"]}}}, "not 'write'"),
        ({"tokens": {"a": TOKENS["sso"] | {"speaks_for": "nodes"}}}, "only the right to `ingest`"),
        ({"tokens": {"a": {"file": "token", "rights": ["ingest"], "owners": []}}}, "is empty"),
        ({"proxy": {"addresses": ["proxy.example"]}}, "proxy.addresses"),
    ],
)
def test_bad_settings_are_named_without_the_token(change, server, cause):
    with pytest.raises(InputError, match=cause) as caught:
        change(**server)
    assert "s3cret" not in str(caught.value)
