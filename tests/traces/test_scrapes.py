"""Which scrape a sample without a timestamp belongs to."""

import random
import re

import pytest

from rackwatch.collectors.formats.prometheus import split_lines
from rackwatch.traces.readers import labelled, prometheus
from rackwatch.traces.readers.scrapes import Scrapes
from tests.support.scrapes import odd_scrapes
from tests.traces.text_reading import Reading

NEW_YEAR_S = 1_767_225_600


def times_s(lines, batch_lines):
    scrapes, starts = Scrapes(10_000), range(0, len(lines), batch_lines)
    batches = [scrapes.feed(lines[at : at + batch_lines]) for at in starts]
    return [ms / 1000 for each in batches for ms in each.time_ms.tolist()], scrapes.unreadable


@pytest.mark.parametrize("batch_lines", [1, 2, 100])
@pytest.mark.parametrize(
    ("text", "expected_s"),
    [
        ("a 1|b 1|a 1|b 1|b 1", [0, 0, 10, 10, 20]),
        ('a{pod="p"} 1|a{pod="q"} 1|a{pod="p"} 1', [0, 0, 10]),
        ('a{pod="p"} 1|b 1|a{pod="q"} 1', [0, 0, 10]),
        ('a{pod="p"} 1|# TYPE a gauge|a{pod="q"} 1', [0, 10]),
        ("a 1|2026-01-01T00:00:00Z|a 1|a 1", [0, NEW_YEAR_S, NEW_YEAR_S + 10]),
        (f"a 1 {NEW_YEAR_S}|b 1|a 1|b 1", [NEW_YEAR_S] * 3 + [NEW_YEAR_S + 10]),
    ],
)
def test_where_a_scrape_starts(text, expected_s, batch_lines):
    lines = list(split_lines(text.replace("|", "\n").encode()))
    assert times_s(lines, batch_lines) == (expected_s, [])


def test_batches_change_no_time_and_no_damaged_line():
    for seed in range(20):
        text = b"".join(odd_scrapes(random.Random(seed)))
        lines = [b"2026-01-01T00:00:00Z\n", *split_lines(text)]
        # Samples dated before 1973 wait for a timestamp, but only within their batch.
        lines = [line for line in lines if not re.search(rb"1970-| 12$", line)]
        assert times_s(lines, 7) == times_s(lines, len(lines)), seed


def test_a_line_past_the_limit_is_damaged_and_the_rest_are_read():
    long = f'gpu_temp{{gpu="1",note="{"x" * labelled.MAX_LINE_LENGTH}"}} 50\n'
    reading = Reading(prometheus, f'gpu_temp{{gpu="0"}} 1\n{long}gpu_temp{{gpu="0"}} 2\n')
    assert list(reading.values.values()) == [[1, 2]]
    assert reading.warnings == ["line 2: skipped, as the sample is damaged or cut short"]
