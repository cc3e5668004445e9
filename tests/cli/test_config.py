import pytest

from rackwatch.cli.config import check
from rackwatch.core.errors import InputError


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("", "it is empty"),
        ("# Nothing yet.\nracks:\n", "it is empty"),
        ("server: {tokens: {wide: {file: a, rights: [ingest]}}}", "wide may speak for any rack"),
    ],
)
def test_a_valid_file_that_is_probably_a_mistake_gets_a_remark(tmp_path, capsys, text, remark):
    (tmp_path / "site.yaml").write_text(text)
    check(tmp_path / "site.yaml")
    assert remark in capsys.readouterr().out


@pytest.mark.parametrize(
    "text",
    [
        "heartbeat: {url: hooks.example/s3cret}",
        "pagers: {a: {type: webhook, url: hooks.example/s3cret}}",
        "pagers: {a: {type: alertmanager, urls: hooks.example/s3cret}}",
        "store: {url: 'ada:s3cret@db.example'}",
        "agent: {to: hooks.example/s3cret}",
    ],
)
def test_a_url_that_lacks_its_scheme_is_not_shown(tmp_path, text):
    (tmp_path / "site.yaml").write_text(text)
    with pytest.raises(InputError, match="http") as caught:
        check(tmp_path / "site.yaml")
    assert "s3cret" not in str(caught.value)
