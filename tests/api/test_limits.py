"""What a body decompresses to is bounded, in a process with too little memory to hold it."""

import json
import sys

import pytest

from tests.deploy.checks import ROOT, run
from tests.support.serving import environment


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    command = [sys.executable, "-m", "tests.support.oversized", tmp_path_factory.mktemp("log")]
    # Arrow's own allocator reserves a gigabyte that it does not use, and the cap would count it.
    return json.loads(run(*command, cwd=ROOT, env=environment(ARROW_DEFAULT_MEMORY_POOL="system")))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("layouts", "decompress to more than"),
        ("matrices", "decompress to more than"),
        ("records", "decompress to more than"),
        ("values of a record", "JSON values"),
        ("values of a layout", "JSON values"),
        ("gzip", "decompressed, the body is larger"),
        ("sparse table", "bytes of numbers"),
        ("metrics of a table", "25000 metrics"),
        ("columns of a table", "25000 columns"),
        ("devices of a table", "200000 devices"),
    ],
)
def test_it_is_refused(outcome, body, cause):
    [refusal] = outcome["refused"][body]
    assert cause in refusal


def test_a_worker_reads_large_and_padded_layouts_that_met_no_door(outcome):
    assert outcome["read"] == [110, 100]
