import numpy as np
import pytest

from rackwatch.collectors.formats.kernel_messages import KernelMessages
from rackwatch.collectors.formats.prometheus import Parser, parse_series_name
from rackwatch.collectors.formats.series import identify
from rackwatch.collectors.formats.xid_gauge import XidGauge


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("up", ("up", {})),
        ('a{b="x, \\"y\\"", c=d}', ("a", {"b": 'x, "y"', "c": "d"})),
        ('{__name__="a", b="1"}', ("a", {"b": "1"})),
        ('{"a.b", c="1"}', ("a.b", {"c": "1"})),
        ('{b="1"}', ("", {"b": "1"})),
        ("GPU 0", None),
        ("", None),
    ],
)
def test_series_names(text, parsed):
    assert parse_series_name(text) == parsed


def test_labels_name_a_device():
    assert identify("x", {"gpu": "3", "instance": "[fd00::1]:9400"}).device("n") == "fd00::1/gpu3"
    assert identify("x", {"Hostname": "a/b"}).device("n") == "a_b"


def test_the_parser_keeps_workload_labels():
    parser = Parser()
    parser.read([b'x{gpu="0",pod="p",hpc_job="7"} 1\n'])
    assert parser.series[0].labels == {"gpu": "0", "pod": "p", "hpc_job": "7"}


@pytest.mark.parametrize("batch", [1, 3, 100])
def test_only_changes_of_the_xid_gauge_count_however_it_is_cut(batch):
    codes = np.array([31, 31, np.nan, 31, 79, 79, 0, 79, 2147483634, 79])
    gauge, events = XidGauge(), []
    for start in range(0, len(codes), batch):
        rows = np.arange(len(codes))[start : start + batch][::-1]
        events += gauge.events(["n/gpu0"], np.zeros_like(rows), rows, codes[rows])
    assert [(event.time_ms, event.code, event.details) for event in events] == [
        (0, "xid.31", {"sticky": "true"}),
        (4, "xid.79", {}),
        (6, "gpu.reset", {"inferred_from": "xid_gauge"}),
        (7, "xid.79", {}),
    ]


def test_overlapping_series_of_the_gauge_do_not_alternate():
    time_ms, codes = np.array([0, 1, 1, 2, 2, 3]), np.array([62.0, 62, 45, 62, 45, 45])
    events = XidGauge().events(["n/gpu0"], np.zeros(6, np.int64), time_ms, codes)
    assert [event.code for event in events] == ["xid.62", "xid.45"]


@pytest.mark.parametrize(
    ("change", "is_reset"),
    [
        ("0x1 (GPU Reset Required) to 0x0 (None)", True),
        ("0x4 (Drain and Reset) to 0x0 (None)", True),
        ("0x3 (Drain P2P) to 0x0 (None)", False),
        ("0x1 (GPU Reset Required) to 0x2 (Node Reboot Required)", False),
        ("0x1 (GPU Reset Required) to 0x0", False),  # Cut short.
    ],
)
def test_the_end_of_a_call_for_a_reset_is_a_reset(change, is_reset):
    message = f"NVRM: Xid (PCI:0000:1a:00): 154, GPU recovery action changed from {change}"
    told = [(event.device, event.code) for event in KernelMessages().feed(5, "n1", message)]
    assert told[1:] == [("n1/0000:1a:00", "gpu.reset")] * is_reset
