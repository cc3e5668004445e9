"""The parser's short cuts must never change what a line says."""

import random

import numpy as np
import pytest

from rackwatch.collectors.formats import prometheus
from rackwatch.collectors.formats.prometheus import NO_SAMPLE, SAMPLE, Parser, split_lines
from rackwatch.collectors.formats.series import UNNAMED, Series
from tests.support.scrapes import odd_scrapes


def by_pattern(line):
    if not (match := SAMPLE.fullmatch(line.decode(errors="replace"))):
        return None
    name, labels = prometheus.parse_series_name(match[1])
    return Series(name or UNNAMED, labels), float(match[2]) + 0.0, float(match[3] or "nan") + 0.0


def by_parser(parser, lines):
    series, values, stamps, _ = parser.read(lines)
    found = zip(series, values + 0.0, stamps + 0.0, strict=True)  # Zero's sign does not count.
    return [None if at == NO_SAMPLE else (parser.series[at], *rest) for at, *rest in found]


@pytest.mark.parametrize("piece_lines", [3, 40, 1024])
def test_every_line_reads_as_it_does_alone(piece_lines, monkeypatch):
    monkeypatch.setattr(prometheus, "_PIECE_LINES", piece_lines)
    for seed in range(25):
        parser, met = Parser(), []
        for scrape in odd_scrapes(random.Random(seed)):
            lines = list(split_lines(scrape))
            expected = list(map(by_pattern, lines))
            np.testing.assert_equal(by_parser(parser, lines), expected, f"seed {seed}")
            met += [each[0] for each in expected if each]
        assert all(each in met for each in parser.series)


def test_a_line_that_has_lost_its_head_is_not_read_as_the_series_that_was_due():
    parser = Parser()
    for _ in range(2):
        parser.read(split_lines(b"a 1\nb 2\n"))
    lines = parser.read(split_lines(b"a 1\n 2\n"))
    assert (lines.series.tolist(), lines.others) == ([0, NO_SAMPLE], {1: " 2\n"})


def test_numbers_are_rounded_as_python_rounds_them():
    rng = random.Random(0)
    texts = [str(rng.getrandbits(rng.randrange(1, 200))) for _ in range(3000)]
    texts += [f"{text[:20]}.{text[:22]}e{rng.randrange(-340, 280)}" for text in texts]
    texts += [str(2**53 + 1), str(2**63 + 1025), str(2**64 + 2049), "9" * 400, "1e999"]
    lines = [f'x{{a="b"}} {text}\n'.encode() for text in texts]
    assert Parser().read(lines).values.tolist() == list(map(float, texts))


@pytest.mark.parametrize("stamp", ["", " 1767225600000"])
def test_lines_that_come_again_are_not_looked_up_or_matched(stamp, monkeypatch):
    def page(value):
        lines = (f'x_{at % 50}{{gpu="{at // 50}"}} {value}{stamp}\n' for at in range(3000))
        return split_lines(f"# TYPE x_0 gauge\n\nload1 2{stamp}\n{''.join(lines)}".encode())

    parser = Parser()
    parser.read(page(1))
    parser.read(page(2))
    monkeypatch.delattr(Parser, "_look_up")
    monkeypatch.delattr(Parser, "_match")
    for value in ("3", "-1.5e+09", "NaN"):
        np.testing.assert_equal(parser.read(page(value)).values[3:], float(value))
    assert (len(parser.series), len(parser.label_sets)) == (3001, 61)
