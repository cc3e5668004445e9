"""The watch list's model that the first release trained on a simulated fleet."""

import json

from rackwatch.core.records import from_json
from rackwatch.models.trends.features import FEATURES
from rackwatch.models.trends.watch import Model
from tests.released.frozen import V1, as_json, cut_to


def test_every_weight_is_read_and_still_has_its_feature():
    text = (V1 / "model.json").read_text()
    model, written = from_json(Model, text), json.loads(text)
    assert cut_to(written, as_json(model)) == written
    used = dict(zip((feature.name for feature in FEATURES), model.vector, strict=True))
    assert {name: used[name] for name in written["weights"]} == written["weights"]
