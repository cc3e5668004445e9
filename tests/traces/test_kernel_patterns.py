"""Every built-in pattern can be reached by the lines that it is for."""

from pathlib import Path

import yaml

from rackwatch.collectors.formats.kernel_messages import kernel_message
from rackwatch.collectors.formats.log_lines import LineParser
from rackwatch.core.kernel_patterns import pattern_table
from rackwatch.core.settings.kernel_patterns import compile_expression

EXAMPLES = yaml.safe_load(Path(__file__).with_name("kernel_examples.yaml").read_text())
LINES = [(name, line) for name, lines in EXAMPLES.items() for line in lines]


def test_every_expression_has_an_example():
    for pattern in pattern_table().patterns:
        for text in pattern.match:
            assert any(map(compile_expression(text).match, EXAMPLES[pattern.name])), text


def test_every_example_comes_through_whole():
    for _, line in LINES:
        for prefix in ("", "3,1,5,-;", "[ 1.5] ", "Mar  5 10:00:00 n1 kernel: "):
            assert kernel_message(LineParser().parse(prefix + line), pattern_table()) == line


def test_no_earlier_pattern_always_takes_an_example():
    for name, line in LINES:
        fitting = (pattern for pattern, _ in pattern_table().matches(line))
        first = next(p for p in fitting if p.name == name or not (p.after or p.since_boot))
        assert first.name == name, line
