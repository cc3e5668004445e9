"""Decoding text that comes in chunks."""

import pytest

from rackwatch.core.errors import InputError
from rackwatch.traces.readers.streams import as_utf8

LINE = "Mar 14 09:00:00 n1 kernel: NVRM: Xid (PCI:0000:19:00): 79, GPU has fallen off the bus.\n"
LOG = LINE * 40
ACCENTS = "Mar 14 09:00:01 nœud sensors: 61 °C, déjà vu\n"


def decoded(*chunks):
    warnings = []
    return b"".join(as_utf8(iter(chunks), warnings.append)).decode(), warnings


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late_and_at_any_place_in_a_chunk(encoding):
    plain, last = [LOG.encode()] * 100, ACCENTS.encode(encoding)
    for cut in range(len(last)):
        assert decoded(*plain, last[:cut], last[cut:]) == (LOG * 100 + ACCENTS, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32-le"])
def test_neither_the_sample_nor_a_chunk_ends_inside_a_character(encoding):
    for shift in range(len(LINE)):
        text = LINE[shift:] + "Mar 14 09:00:01 n1 机房: 温度 61 °C 🔥\n" * 40
        content = text.encode(encoding)
        assert decoded(content[:101], content[101:]) == (text, [])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-32-be"])
def test_the_zeros_that_a_crash_leaves_are_dropped(encoding):
    half, zeros = (ACCENTS + LOG).encode(encoding), bytes(4092)
    assert decoded(zeros + half + zeros + half + zeros) == ((ACCENTS + LOG) * 2, [])


def test_a_damaged_byte_costs_only_itself_once_the_encoding_is_known():
    text, [warning] = decoded((ACCENTS + LOG).encode() + b"\xff\n" + ACCENTS.encode())
    assert text == f"{ACCENTS}{LOG}\ufffd\n{ACCENTS}"
    assert "damaged" in warning


@pytest.mark.parametrize("damage", [b"\xe9", b"\x81"])
def test_damage_that_hides_the_encoding_keeps_the_ascii_and_is_told(damage):
    after = (LOG + ACCENTS).encode()
    text, [warning] = decoded(LOG.encode() + damage + b" in a line\n" + after)
    assert text.count(LINE) == 80
    assert "garbled" in warning


def test_a_replacement_character_that_the_file_holds_is_no_damage():
    assert decoded(f"{LOG}61 \ufffdC\n".encode()) == (f"{LOG}61 \ufffdC\n", [])


def test_a_charset_that_the_text_mentions_is_not_believed():
    text = f"Content-Type: text/plain; charset=windows-1252\n{ACCENTS}"
    assert decoded(text.encode()) == (text, [])


def test_text_whose_encoding_cannot_be_told_is_refused():
    with pytest.raises(InputError, match="damaged text"):
        decoded(ACCENTS.encode("utf-16") + b"\xdc\xdc" + ACCENTS.encode("utf-16-le"))
