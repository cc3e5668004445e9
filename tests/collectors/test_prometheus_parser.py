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


def test_a_page_reads_as_its_lines_do_whatever_came_before():
    usual = b'# HELP a so: on\na 1\nb{c="d"} 2\n\n'
    changes = [(b"1", b"7.5"), (b"\na 1", b"\n 1"), (b"a 1", b"a1 1"), (b"a 1", b"a 1 5")]
    changes += [(b"\n", b"\r\n"), (b"\n\n", b""), (b"\n\n", b"\n"), (b"\n\n", b"\n\na 3\n")]
    changes += [(b"so", b"\xff"), (b"2", b"+Inf"), (usual, b""), (b"2\n\n", b"2\n 3\n")]
    runs = [[usual, *[usual.replace(*each)] * 2, usual] for each in changes]
    runs += [[*odd_scrapes(random.Random(seed))] for seed in range(10)]
    for pages in runs:
        by_lines, by_pages = Parser(), Parser()
        for page in pages:
            np.testing.assert_equal(by_pages.read_page(page), by_lines.read(split_lines(page)))


def test_a_page_like_the_last_is_not_read_line_by_line(monkeypatch):
    monkeypatch.setattr(prometheus, "_PIECE_LINES", 2)
    parser, page = Parser(), b"# HELP a so: on\na %d 10\nb 2 20\n"
    parser.read_page(page % 1)
    monkeypatch.delattr(Parser, "_read")
    np.testing.assert_equal(parser.read_page(page % 35)[1:3], ([np.nan, 35, 2], [np.nan, 10, 20]))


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
