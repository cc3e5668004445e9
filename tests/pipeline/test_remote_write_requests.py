"""The quick ways to read remote write must give what the slow way does."""

import random
import struct

import numpy as np
import pytest

from rackwatch.core.errors import InputError
from rackwatch.pipeline.remote_write import written
from rackwatch.pipeline.remote_write.keys import ABSENT, KeyTable, keys_of
from rackwatch.pipeline.remote_write.requests import Parser, series_at
from rackwatch.pipeline.remote_write.written import RequestCache, Written
from tests.support.remote_write import STALE, body, dcgm, field, message, scrape, varint

NOW_MS = 1_800_000_000_123
# The last one's bytes end as a sample of zero begins.
VALUES = (0, 1.5, -0.0, STALE, 1e300, struct.unpack("<d", b"\1\2\3\4\5\6\x12\x07")[0])


def labelled(labels):
    return b"".join(
        field(1, field(1, k.encode()) + field(2, v.encode())) for k, v in labels.items()
    )


def sample(time_ms, value, is_turned=False):
    parts = [b"\x09" + struct.pack("<d", value)] * (str(value) != "0") + [b"\x10" + varint(time_ms)]
    return field(2, b"".join(reversed(parts) if is_turned else parts))


def readings(request):
    series, time_ms, values = request.samples
    return sorted(zip(series.tolist(), time_ms.tolist(), values.view(int).tolist(), strict=True))


def test_known_series_are_read_rightly_in_every_spelling():
    rng, parser, key_of = random.Random(1), Parser(), {}
    every = [
        {"__name__": "a"},
        {},
        {"node": "n1"},
        dcgm("X", pod="p" * 200),
        dcgm("X", a="é" * 999),
    ]
    every += [dcgm("X", gpu=gpu) for gpu in range(3)]
    every.append({"__name__": "a", "z": "\x12\x07\x10\u0800\u0800"})
    for _ in range(200):
        chosen, sent, expected = rng.choices(every, k=rng.randrange(8)), b"", []
        histograms = 0
        for place, labels in enumerate(chosen):
            parts = [labelled(labels)]
            for _ in range(rng.choice((1, 1, 1, 1, 0, 2))):
                time_ms = rng.choice((NOW_MS, rng.randrange(2**35, 2**42), NOW_MS, 5, -1, 2**42))
                parts.append(sample(time_ms, value := rng.choice(VALUES), rng.random() < 0.1))
                expected.append((place, time_ms, struct.unpack("<q", struct.pack("<d", value))[0]))
            if rng.random() < 0.1:
                parts.append(field(4, sample(NOW_MS, 7.0)))
                histograms += 1
            sent += field(1, b"".join(reversed(parts) if rng.random() < 0.1 else parts))
        request = parser.parse(sent, 1)
        assert (readings(request), request.histograms) == (sorted(expected), histograms)
        assert request.nameless == sum("__name__" not in each for each in chosen)
        for labels, key in zip(chosen, request.keys.tolist(), strict=True):
            assert key_of.setdefault(str(labels), key) == key
    assert len(set(key_of.values())) == len(every)


def test_a_known_series_is_not_split_again(monkeypatch):
    parser = Parser()
    parser.parse(message(scrape(NOW_MS)), 1)
    later = message(scrape(NOW_MS + 1000)[::-1])
    monkeypatch.setattr(parser, "_parse_whole", None)
    assert readings(parser.parse(later, 1)) == readings(Parser().parse(later, 1))


def test_a_series_that_comes_again_is_found_by_its_hint(monkeypatch):
    parser, table = Parser(), KeyTable()
    table.add(parser.parse(message(scrape(NOW_MS)), 1).keys, np.arange(12))
    second, third = (parser.parse(message(scrape(NOW_MS)[::way]), 1) for way in (1, -1))
    table.find_by_hints(second.keys, second.hints)
    monkeypatch.setattr(table, "find", None)
    assert table.find_by_hints(third.keys, third.hints).tolist() == [*range(12)][::-1]


def test_damage_inside_a_known_series_is_noticed():
    parser, labels = Parser(), labelled(dcgm("X"))
    parser.parse(field(1, labels + sample(NOW_MS, 1.0)), 1)
    with pytest.raises(InputError, match="not a request"):
        parser.parse(field(1, labels[:-1] + sample(NOW_MS, 1.0)), 1)


@pytest.mark.parametrize("version", [1, 2])
def test_series_with_the_same_labels_share_them(version):
    sent = [dcgm("A"), dcgm("B", gpu=1), dcgm("C"), {"node": "__name__"}, {}]
    whole = message([(labels, NOW_MS, 1) for labels in sent], version)
    found = series_at(whole, version, np.array([2, 0, 3, 4]))
    own = {label: value for label, value in dcgm("A").items() if label != "__name__"}
    assert found == [("DCGM_FI_DEV_C", own), ("DCGM_FI_DEV_A", own), ("", sent[3]), ("", {})]
    assert found[0].labels is found[1].labels
    request = Parser().parse(whole, version)
    assert (request.nameless, len(set(request.keys))) == (2, 5)


def test_strings_that_differ_only_in_their_words_high_bits_or_length_have_their_own_keys():
    tops = [bytes(7) + bytes([a]) + bytes(7) + bytes([b]) for a in range(128) for b in range(128)]
    texts = [*tops, *map(bytes, (0, 1, 2, 8, 9, 1024, 1025, 3000))]
    keys = []
    for own in (texts, texts[::-1]):
        ends = np.cumsum(lengths := [*map(len, own)])
        keys.append(keys_of(np.frombuffer(b"".join(own), np.uint8), ends - lengths, ends).tolist())
    assert keys[0] == keys[1][::-1]
    assert len(set(keys[0])) == len(texts)


def test_a_key_does_not_depend_on_the_lengths_of_the_strings_beside_it():
    data = np.random.default_rng(3).integers(1, 256, 200, np.uint8)
    lengths = np.arange(41)
    expected = keys_of(data, lengths, 2 * lengths).tolist()
    for shortest in range(41):
        for own in (lengths[shortest:], lengths[shortest:][:1], lengths[shortest:][:9]):
            assert keys_of(data, own, 2 * own).tolist() == expected[shortest:][: len(own)]


def test_a_key_table_is_a_dictionary():
    rng, table, known = np.random.default_rng(2), KeyTable(), {}
    pool = np.append(rng.integers(-(2**63), 2**63 - 1, 5000), np.arange(-20, 20))
    for number in range(30):
        table.add(keys := rng.choice(pool, 20 * number), number)
        known = dict.fromkeys(keys.tolist(), number) | known
        expected = [known.get(key, ABSENT) for key in pool.tolist()]
        assert table.find(pool).tolist() == expected
        for hints in (np.arange(len(pool)), rng.integers(ABSENT, 300 * number + 1, len(pool))):
            assert table.find_by_hints(pool, hints).tolist() == expected
    assert len(table) == len(known)


def test_the_cache_hands_a_request_over_and_stays_within_its_bounds(monkeypatch):
    monkeypatch.setattr(written, "_MAX_KEPT_BYTES", 5000)
    sent = [Written(1, "snappy", at, body(scrape(NOW_MS + at))) for at in range(6)]
    cache = RequestCache()
    cache.take(sent[0])
    kept = [cache.keep(each) for each in sent]
    taken = [cache.take(Written.unpack(each.pack())) for each in sent]
    assert (taken[0] is kept[0], taken[-1] is kept[-1]) == (False, True)
    assert [*map(readings, taken)] == [*map(readings, kept)]


@pytest.mark.parametrize("together_bytes", [1, 2**20])
@pytest.mark.parametrize("versions", [(1, 1, 1, 1, 1), (1, 2, 1, 2, 1)])
def test_gathered_requests_read_as_they_do_alone(versions, together_bytes, monkeypatch):
    monkeypatch.setattr(written, "_TOGETHER_BYTES", together_bytes)
    known, new = scrape(NOW_MS + 5000), [(dcgm("X"), NOW_MS, 7.0)]
    parts = known[:3], [], known[3:] + new, new, known[:1]
    sent = [Written(v, "snappy", 0, body(p, v)) for p, v in zip(parts, versions, strict=True)]
    cache = RequestCache()
    cache.keep(Written(1, "snappy", 0, body(scrape(NOW_MS))))
    for request, each in zip(cache.keep_together(sent), sent, strict=True):
        alone = RequestCache().keep(each)
        assert (request.keys.tolist(), readings(request)) == (alone.keys.tolist(), readings(alone))
