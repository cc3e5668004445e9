"""Decoding text that comes in chunks."""

import random

import pytest

from rackwatch.traces.readers.streams import as_utf8

LINE = "Mar 14 09:00:00 n1 kernel: NVRM: Xid (PCI:0000:19:00): 79, GPU has fallen off the bus.\n"
LOG = LINE * 40
ACCENTS = "Mar 14 09:00:01 nœud sensors: 61 °C, déjà vu\n"


def decoded(*chunks):
    return b"".join(as_utf8(iter(chunks))).decode()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(encoding):
    assert decoded(*[LOG.encode()] * 99, (LOG + ACCENTS).encode(encoding)) == LOG * 100 + ACCENTS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32-le"])
def test_neither_the_sample_nor_a_chunk_ends_inside_a_character(encoding):
    for shift in range(len(LINE)):
        text = LINE[shift:] + "Mar 14 09:00:01 n1 机房: 温度 61 °C 🔥\n" * 40
        content = text.encode(encoding)
        assert decoded(content[:101], content[101:]) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-32-be"])
def test_the_zeros_that_a_crash_leaves_are_dropped(encoding):
    half, zeros = (ACCENTS + LOG).encode(encoding), bytes(4092)
    text = decoded(zeros + half + zeros + half + zeros)
    assert text.count(LOG) == 2
    assert encoding != "utf-8" or text == (ACCENTS + LOG) * 2


@pytest.mark.parametrize("seed", range(20))
def test_damage_costs_no_other_line(seed):
    rng = random.Random(seed)
    damage = rng.randbytes(rng.randrange(1, 40))
    assert decoded(LOG.encode() + damage + b"\n" + LOG.encode()).count(LINE) == 80


def test_a_charset_that_the_text_mentions_is_not_believed():
    text = f"Content-Type: text/plain; charset=windows-1252\n{ACCENTS}"
    assert decoded(text.encode()) == text
