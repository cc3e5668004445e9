"""A site file with every section, as the first release understood it."""

import json

import pytest
import yaml

from rackwatch.models.registry import load_site
from tests.released.frozen import V1, cut_to, unzipped
from tests.support.serving import run_rackwatch

SITE = V1 / "site/site.yaml"
RESOLVED = json.loads(unzipped("site/resolved.json.gz"))


def test_every_setting_keeps_its_value():
    # It makes no difference whether a relative path is anchored as it is read, or later.
    settings = json.loads(load_site(SITE).model_dump_json().replace(f"{SITE.parent}/", ""))
    del RESOLVED["settings"]["actions"]["queue_s"]  # It is still taken, but nothing goes stale now.
    assert cut_to(RESOLVED["settings"], settings) == RESOLVED["settings"]


@pytest.mark.parametrize("name", ["n020", "h3", "cdu1"])
def test_the_layers_of_rule_settings_come_to_the_same(name):
    result = run_rackwatch("config", "rules", name, "--config", SITE)
    assert result.returncode == 0, result.stderr
    expected = RESOLVED["rules"][name]
    # The file leaves these to their defaults, which have changed with the cooling model.
    cooling = expected["gpu.cooling_degraded"]
    assert (cooling["loss_ratio"], cooling["slot_loss_ratio"]) == (0.12, 0.15)
    cooling.update(loss_ratio=0.07, slot_loss_ratio=0.16)
    assert cut_to(expected, yaml.safe_load(result.stdout)["rules"]) == expected
