"""`rackwatch dashboards`."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlsplit

import typer

from rackwatch.cli.shared.render import say
from rackwatch.core.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from grafana_client import GrafanaApi

command = typer.Typer(help="Install the Grafana dashboards.", no_args_is_help=True)

TOKEN_VARIABLE = "GRAFANA_TOKEN"

_PACKAGED = Path(__file__).with_name("grafana")
_IN_SOURCE = Path(__file__).parents[2] / "dashboards" / "json"


@command.command()
def push(
    url: Annotated[str, typer.Option("--url", envvar="GRAFANA_URL", help="Grafana's address.")],
    folder: Annotated[
        str, typer.Option("--folder", metavar="UID", help="The folder; made if it is missing.")
    ] = "rackwatch",
    source: Annotated[
        Literal["all", "prometheus", "clickhouse"],
        typer.Option("--source", help="Only the dashboards that read this data source."),
    ] = "all",
) -> None:
    """Install or update the dashboards. Set GRAFANA_TOKEN to an Editor service account's token."""
    if not (folder.isascii() and folder.replace("-", "").replace("_", "").isalnum()):
        raise InputError(
            f"--folder {folder}: give a folder's UID, as its address in Grafana has it"
        )
    directory = _PACKAGED if _PACKAGED.is_dir() else _IN_SOURCE
    with _grafana(url) as grafana:
        _make_folder(grafana, folder)
        for path in sorted(directory.glob("*.json")):
            dashboard = json.loads(path.read_text())
            if source not in ("all", _source_of(dashboard)):
                continue
            # Without the folder, an update would move the dashboard to the top level.
            body = {"dashboard": dashboard, "folderUid": folder, "overwrite": True}
            _check(grafana.dashboard.update_dashboard(body | {"message": "Pushed by Rackwatch"}))
            say(f"{dashboard['title']:<24}{url.rstrip('/')}/d/{dashboard['uid']}")


def _source_of(dashboard: dict[str, Any]) -> str:
    return "prometheus" if "rackwatch-prometheus" in dashboard["tags"] else "clickhouse"


def _make_folder(grafana: "GrafanaApi", uid: str) -> None:
    from grafana_client.client import GrafanaClientError

    try:
        _check(grafana.folder.get_folder(uid))
    except GrafanaClientError as error:
        if error.status_code not in (403, 404):  # Some versions hide whether a folder exists.
            raise
        _check(grafana.folder.create_folder(uid.capitalize(), uid))


def _check(reply: Any) -> None:
    """A proxy's login page comes with status 200 too."""
    if not isinstance(reply, dict) or "uid" not in reply:
        raise InputError("--url: the answer is not from Grafana's API; give Grafana's own address")


@contextmanager
def _grafana(url: str) -> Iterator["GrafanaApi"]:
    from grafana_client import GrafanaApi
    from grafana_client.client import GrafanaException, GrafanaServerError

    from rackwatch.api.tokens import is_loopback
    from rackwatch.cli.shared.transfer import warn

    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or parts.scheme not in ("http", "https") or "@" in url or parts.query:
        raise InputError("--url: give Grafana's address alone, such as https://grafana.example")
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token or not all("!" <= character <= "~" for character in token):
        raise InputError(
            f"set {TOKEN_VARIABLE} to the token of a service account that is an Editor"
        )
    if parts.scheme == "http" and not is_loopback(host):
        warn("the token travels unencrypted; prefer https")
    grafana = GrafanaApi(
        token,
        host=f"[{host}]" if ":" in host else host,
        port=port,
        url_path_prefix=f"{parts.path.strip('/')}/".lstrip("/"),
        protocol=parts.scheme,
        timeout=30,
    )
    grafana.client.s.trust_env = parts.scheme == "https" or not is_loopback(host)
    try:
        with grafana.client.s:
            yield grafana
    except GrafanaServerError as error:
        raise UnavailableError(f"{url}: {error.message[:300]!r}; push again later") from None
    except GrafanaException as error:
        rights = f"; check {TOKEN_VARIABLE}, and that it is an Editor's"
        advice = rights if error.status_code in (401, 403) else ""
        raise InputError(f"{url} refused: {error.message[:300]!r}{advice}") from None
    except OSError as error:
        raise UnavailableError(f"cannot reach {url}: {error}") from None
