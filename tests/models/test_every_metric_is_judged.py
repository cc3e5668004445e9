"""No signal is collected and then left unjudged, unless a note says why."""

from rackwatch.core.catalogue import CATALOGUE
from rackwatch.models.registry import all_rules
from rackwatch.models.rule import SampleRule
from rackwatch.models.unread_metrics import UNREAD

METRICS = {(kind, metric) for kind, metrics in CATALOGUE.items() for metric in metrics}
READ = {
    (kind, metric)
    for rule in all_rules().values()
    if isinstance(rule, SampleRule)
    for kind, metrics in rule.watches.items()
    for metric in metrics
}


def test_every_metric_is_read_by_a_rule_or_excused():
    assert METRICS - READ - UNREAD.keys() == set()


def test_no_excuse_is_out_of_date():
    assert UNREAD.keys() & READ == set()
    assert UNREAD.keys() - METRICS == set()
