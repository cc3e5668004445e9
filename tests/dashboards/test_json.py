"""The committed JSON and the provisioning, as far as they can be checked with no Grafana server."""

import json
import re
from copy import deepcopy
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml

from dashboards.__main__ import build
from tests.services import INSTALLED, require
from tests.support.grafana import ALL_BOARDS, BOARDS, DIRECTORY, QUERIES

DEPLOY = Path(__file__).parents[2] / "deploy" / "grafana"
FORMATS = {
    "grafana-clickhouse-datasource": {"stat": 1, "table": 1, "timeseries": 0, "status-history": 0},
    "prometheus": {"stat": "table", "table": "table", "timeseries": "time_series"},
}
# Each is in the list of units in @grafana/data 13.2.3, or is a custom suffix.
UNITS = {
    *("Bps", "bytes", "celsius", "cps", "flowlpm", "kwatt", "locale", "none", "percent"),
    *("percentunit", "pressurekpa", "s", "short", "watt", "watth", "suffix: MHz"),
}


def test_the_json_is_what_the_builders_give():
    committed = {path.name: path.read_text() for path in DIRECTORY.iterdir()}
    assert committed == build(), "run `python -m dashboards` and commit dashboards/json"


@pytest.fixture(scope="module")
def problems():
    home = INSTALLED / "grafana"
    require((home / ".done").exists(), "Grafana's schema")
    schemas = {p.name.split(".")[0]: json.loads(p.read_text()) for p in home.glob("*.schema.json")}

    def check(file, definition, value):
        schema = {**schemas[file], "$ref": f"#/definitions/{definition}"}
        return [e.message[:200] for e in jsonschema.Draft7Validator(schema).iter_errors(value)]

    def of_board(board):
        frame = deepcopy(board) | {"panels": []}
        for annotation in frame["annotations"].get("list", ()):
            del annotation["target"]  # The schema has only that of Grafana's own data source.
        found = check("dashboard", "Dashboard", frame)
        for panel in board["panels"]:
            file = panel["type"].replace("-", "")
            found += check("dashboard", "Panel", panel) + check(file, "Options", panel["options"])
            if custom := panel["fieldConfig"]["defaults"].get("custom"):
                found += check(file, "FieldConfig", custom)
        return found

    return of_board


@pytest.mark.parametrize("name", ALL_BOARDS)
def test_a_dashboard_fits_grafana_s_schema(problems, name):
    assert problems(ALL_BOARDS[name]) == []


def test_the_schema_can_refuse(problems):
    board = deepcopy(BOARDS["fleet"])
    board["panels"][-1]["fieldConfig"]["defaults"]["custom"]["lineWidth"] = "two"
    board["panels"][0]["options"]["graphMode"] = "nothing"
    board["refesh"] = "1m"
    assert len(problems(board)) == 3


@pytest.mark.parametrize("board", ALL_BOARDS.values(), ids=ALL_BOARDS)
def test_what_the_schema_misses(board):
    cells = []
    for panel in board["panels"]:
        [target] = panel["targets"]
        plugin = board["templating"]["list"][0]["query"]
        assert target["format"] == FORMATS[plugin][panel["type"]]
        assert target.get("instant", False) == (target["format"] == "table")
        source = {"type": plugin, "uid": "${datasource}"}
        assert panel["datasource"] == target["datasource"] == source
        config = panel["fieldConfig"]
        overridden = [each for override in config["overrides"] for each in override["properties"]]
        units = {each["value"] for each in overridden if each["id"] == "unit"}
        if panel["type"] != "table":
            units.add(config["defaults"]["unit"])
        assert units <= UNITS
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        assert x + w <= 24
        cells += product(range(x, x + w), range(y, y + h))
    assert len(cells) == len(set(cells)), "panels overlap"
    for key in ("id", "title"):
        assert len({panel[key] for panel in board["panels"]}) == len(board["panels"])


def variables(name):
    return {each["name"] for each in BOARDS[name]["templating"]["list"]}


def test_links_lead_down_to_dashboards_and_variables_that_exist():
    leads = set()
    for name, board in BOARDS.items():
        for target, query in re.findall(r'"/d/rackwatch-(\w+)\?([^"]*)"', json.dumps(board)):
            assert set(re.findall(r"var-(\w+)=", query)) <= variables(target)
            assert re.fullmatch(r"(var-\w+=\$\{[\w.]+:percentencode\}&)+.*_time_range\}", query)
            leads.add((name, target))
    assert leads >= {("fleet", "rack"), ("rack", "node"), ("node", "rack"), ("fabric", "node")}


def test_every_variable_in_sql_is_encoded_and_exists():
    for query in QUERIES.values():
        safe = r"decodeURLComponent\('\$\{(\w+):percentencode\}'\)"
        assert set(re.findall(safe, query.sql)) <= variables(query.board)
        assert not re.search(r"\$(?!__)", re.sub(safe, "", query.sql))
        # Older plugins take a second bracket as a part of a macro's argument.
        assert not re.search(r"\$__\w+\(\w+\)\)", query.sql)


def test_provisioning_names_the_read_only_user_and_holds_no_password():
    provisioned = (DEPLOY / "provisioning" / "datasources" / "rackwatch.yaml").read_text()
    [source] = yaml.safe_load(provisioned)["datasources"]
    chosen = BOARDS["fleet"]["templating"]["list"][0]
    assert (source["type"], source["uid"]) == (chosen["query"], chosen["current"]["value"])

    server = ElementTree.parse(DEPLOY / "clickhouse-user.xml")
    user = server.find(f"users/{source['jsonData']['username']}")
    assert source["secureJsonData"] == {"password": f"${user.find('password').get('from_env')}"}
    grants = [each.text for each in user.find("grants")]
    assert grants == [f"GRANT SELECT ON {source['jsonData']['defaultDatabase']}.*"]
    profile = server.find(f"profiles/{user.findtext('profile')}")
    assert profile.findtext("readonly") == "1"
    assert profile.find("constraints/max_execution_time/changeable_in_readonly") is not None

    statements = (DEPLOY / "clickhouse-user.sql").read_text()
    settings = [f"{each.tag} = {each.text}" for each in profile if each.tag != "constraints"]
    assert all(each in statements for each in (*grants, *settings))
