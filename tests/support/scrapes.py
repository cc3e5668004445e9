"""Seeded Prometheus text that mostly repeats itself, with every oddity now and then."""

NAMES = ["temp", "temp1", "temp15", "a:b", "DCGM_FI_DEV_GPU_TEMP", "é", "aé", ""]
LABELS = [
    *(f'{{gpu="{gpu}",pod="{pod}"}}' for gpu in range(3) for pod in "pq"),
    *("", "{}", ' {gpu="0"}', '{a="} 1"}', r'{a="\"\\",b="\n"}', '{"a.b",c="1"}', "{a=1,...}"),
    *('{__name__="z"}', '{a="\udcff"}', '{a="°"}', '{a="x}'),
]
VALUES = ["NaN", "nan", "+Inf", "-inf", "Infinity", "-NaN", "1e999", "1.", ".5", "+1", "007", "-0"]
VALUES += ["1_0", "1e", "1.2.3", "", "-", "0x1F", "1,2", "Na", "null", "1 2 3", "1E3", "\t4", " 5"]
ENDINGS = [' # {trace="a"} 1 2', " #", " ", "\t", "\r", " NaN", " -5", " 1e300", " 12", " 1.5e9"]
ENDINGS += [" 1767225600.0005", "\x0c", "\u2003", " x"]
OTHER_LINES = ["", " ", " 5", " 5 6", "# EOF", "# HELP temp It is: hot", "# note", "junk", "temp{"]
OTHER_LINES += ["2026-01-01T00:10:00Z", "# 2026-01-01 00:20:00", "1970-01-02T00:00:00Z", "\ufeff"]
PREFIXES = [" ", "\t", "\ufeff", "100  512  0 --:--:-- --:--:-- --:--:--  50k", "# HELP 0:00:01 5"]


def odd_scrapes(rng):
    """Some scrapes, each as bytes."""
    oddness = rng.choice([0, 0.003, 0.03, 0.2])
    names, labels = rng.sample(NAMES, rng.randint(1, 5)), rng.sample(LABELS, rng.randint(1, 7))
    stamping, has_metadata = rng.choice([0, 0, 0.5, 1]), rng.random() < 0.5

    def odd(choices, usual=""):
        return rng.choice(choices) if rng.random() < oddness else usual

    for turn in range(rng.randint(1, 12)):
        if rng.random() < 0.15:
            labels[rng.randrange(len(labels))] = rng.choice(LABELS)
        stamp = f" {1_767_225_600_000 + 15_000 * turn}" if rng.random() < stamping else ""
        lines = []
        for name in names:
            lines += [f"# HELP {name} Heat.", f"# TYPE {name} gauge"] * has_metadata
            for each in labels:
                value = odd(VALUES, rng.choice([rng.randrange(100), rng.random() * 1e-5]))
                lines.append(f"{odd(PREFIXES)}{name}{each} {value}{odd(ENDINGS, stamp)}")
                lines += [rng.choice(OTHER_LINES)] * (rng.random() < oddness)
        if rng.random() < 0.1:
            rng.shuffle(lines)
        ending = odd(["\r\n", "\r"], "\n")
        yield (ending.join(lines) + ending).encode(errors="surrogateescape")
