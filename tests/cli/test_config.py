import pytest
import yaml

from rackwatch.cli.config import check, rules
from rackwatch.core.errors import InputError


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("", "it is empty"),
        ("# Nothing yet.\nracks:\n", "it is empty"),
        ("server: {tokens: {wide: {file: a, rights: [ingest]}}}", "wide may speak for any rack"),
        (
            "site_rules: [{name: site.a, metric: DCGM_FI_DEV_GPU_TEMP, above: 9}]",
            "as temperature_c",
        ),
        ("site_rules: [{name: site.a, metric: a, above: 9, drain: true}]", "site.a drains only"),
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


def test_a_site_rule_s_settings_are_shown_as_they_apply_to_a_node(tmp_path, capsys):
    (tmp_path / "site.yaml").write_text(
        "site_rules: [{name: site.a, metric: a, above: 9, for_s: 5}]\n"
        "nodes: [{name: n1, rules: {site.a: {above: 20}}}]"
    )
    rules("n1", tmp_path / "site.yaml")
    shown = yaml.safe_load(capsys.readouterr().out)["rules"]["site.a"]
    assert (shown["above"], shown["for_s"], shown["drain"]) == (20, 5, False)
