"""Writes docs/reference/ from the code. `make docs` runs it."""

import inspect
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from typer.main import get_command

from rackwatch.cli.main import build_app
from rackwatch.core import aliases
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.settings.base import load
from rackwatch.core.settings.site import Site
from rackwatch.models.registry import all_rules
from rackwatch.models.rule import HistoryRule, RuleSettings, SampleRule
from rackwatch.models.unread_metrics import UNREAD

DIRECTORY = Path(__file__).with_name("reference")

_NOTICE = "<!-- `make docs` writes this page from the code. -->"
_TYPES = {"string": "text", "boolean": "true or false", "null": "`null`"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}

Schema = dict[str, Any]


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    escaped = ((cell.replace("|", r"\|") for cell in row) for row in lines)
    return "\n".join(f"| {' | '.join(row)} |" for row in escaped)


def _code(value: object) -> str:
    text = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
    return f"`{text}`"


def _codes(values: Iterable[object]) -> str:
    return ", ".join(map(_code, values))


def _choices(field: Schema) -> list[Schema]:
    return field.get("anyOf") or field.get("oneOf") or []


def _takes(field: Schema) -> str:
    if choices := _choices(field):
        return " or ".join(dict.fromkeys(map(_takes, choices)))
    if "const" in field or "enum" in field:
        return _codes(field.get("enum") or [field["const"]])
    if "$ref" in field:
        return "section"
    if field["type"] == "array":
        return f"list: {_takes(field['items'])}" if "items" in field else "list"
    if field["type"] == "object":
        return "mapping"
    name = field.get("format", field["type"])
    bounds = (f"{sign} {field[key]:g}" for key, sign in _BOUNDS.items() if key in field)
    return f"{_TYPES.get(name, name)} {', '.join(bounds)}".strip()


def _settings_table(section: Schema, omit: Iterable[str] = ()) -> str:
    def default(name: str, field: Schema) -> str:
        if name in section.get("required", ()):
            return "required"
        return "" if field.get("default") in (None, [], {}, "") else _code(field["default"])

    rows = (
        (_code(name), _takes(field), default(name, field), field.get("description", ""))
        for name, field in section["properties"].items()
        if name not in omit
    )
    return _table(("Setting", "Takes", "Default", "Meaning"), rows)


def _sections(field: Schema, path: str, shapes: Schema) -> Iterator[tuple[str, Schema]]:
    """Every section at or under the field, with its place in the file."""
    if "$ref" in field:
        field = shapes[field["$ref"].rpartition("/")[2]]
    if "properties" in field:
        only_type = field["properties"].get("type", {}).get("const")
        yield f"`{path}`" + (f" of type `{only_type}`" if only_type else ""), field
        for name, inner in field["properties"].items():
            yield from _sections(inner, f"{path}.{name}", shapes)
    for choice in _choices(field):
        yield from _sections(choice, path, shapes)
    if "items" in field:
        yield from _sections(field["items"], f"{path}[]", shapes)
    for inner in (field.get("additionalProperties"), *field.get("patternProperties", {}).values()):
        if isinstance(inner, dict):
            yield from _sections(inner, f"{path}.NAME", shapes)


def settings() -> Iterator[str]:
    yield "# Settings"
    yield (
        "Every key of [the site file](../site-file.md). `[]` stands for each entry of a list, and "
        "`NAME` for a name of your choice. What goes under `rules` is in [rules.md](rules.md)."
    )
    site = Site.model_json_schema()
    yield _settings_table(site)
    for name, field in site["properties"].items():
        for heading, section in _sections(field, name, site["$defs"]):
            yield from (f"## {heading}", _settings_table(section))


def rules() -> Iterator[str]:
    yield "# Rules"
    yield (
        "[Detection](../detection.md) says what each rule finds. These are the defaults before "
        "any [profile](../site-file.md#profiles); `rackwatch config rules` prints those that "
        "apply to a place. Every rule takes:"
    )
    yield _settings_table(RuleSettings.model_json_schema())
    for name, rule in sorted(all_rules().items()):
        yield f"## `{name}`"
        if isinstance(rule, SampleRule):
            watched = (_watched(kind, names) for kind, names in rule.watches.items())
            yield f"Judges samples of: {', '.join(watched)}."
        else:
            yield "Judges stored history." if isinstance(rule, HistoryRule) else "Judges events."
        yield _settings_table(rule.settings.model_json_schema(), RuleSettings.model_fields)


def _watched(kind: str, names: Sequence[str]) -> str:
    return f"{kind} ({_codes(names)})" if names else kind


def _readers(kind: str, metric: str) -> str:
    rules = (rule for rule in all_rules().values() if isinstance(rule, SampleRule))
    names = [rule.name for rule in rules if metric in rule.watches.get(kind, ())]
    return _codes(names) if names else f"None. {UNREAD[kind, metric]}"


def metrics() -> Iterator[str]:
    yield "# Metrics"
    yield (
        "The catalogue, by kind of device. A value outside its bounds is a broken reading, and is "
        "dropped. A metric that is not here is stored under its own name. In other tools' names, "
        "case and punctuation do not count, and × gives the factor from their unit to ours. "
        "The service's own metrics are in [service.md](../service.md#metrics)."
    )
    theirs, prefixes = defaultdict(list), []
    for path in sorted(Path(aliases.__file__).with_name("mappings").glob("*.yaml")):
        mapping = load(aliases.Mapping, path)
        prefixes += [(path.stem, _codes(mapping.prefixes))] if mapping.prefixes else []
        for kind, spelt in mapping.metrics.items():
            for name, spellings in spelt.items():
                names = ", ".join(map(_spelling, spellings))
                theirs[kind, name].append(f"**{path.stem}:** {names}")
    yield _table(("Names from", "May start with"), prefixes)
    for kind, known in CATALOGUE.items():
        yield f"## `{kind}`"
        rows = (
            (
                _code(name),
                metric.meaning,
                f"{metric.behaviour}, {metric.low:g} to {metric.high:g} {metric.unit}".strip(),
                _readers(kind, name),
                "<br>".join(theirs[kind, name]),
            )
            for name, metric in known.items()
        )
        yield _table(("Metric", "Meaning", "Values", "Judged by", "Other tools' names"), rows)


def _spelling(spelling: aliases.Spelling) -> str:
    labels = ",".join(f"{label}={value}" for label, value in spelling.labels.items())
    name = _code(f"{spelling.name}{{{labels}}}" if labels else spelling.name)
    return name if spelling.scale == 1 else f"{name} × {spelling.scale:g}"


def commands() -> Iterator[str]:
    yield "# Commands"
    yield "Each also takes `--help`. All share their [exit statuses](../testing.md#exit-status)."
    for name, command in sorted(get_command(build_app()).commands.items()):
        yield from _command(command, f"rackwatch {name}")


def _command(command: Any, line: str) -> Iterator[str]:
    yield from (f"## `{line}`", inspect.cleandoc(command.help or ""))
    if shown := [each for each in command.params if not each.hidden]:
        yield _table(("Takes", "Default", "Meaning"), map(_parameter, shown))
    for name, inner in getattr(command, "commands", {}).items():
        yield from _command(inner, f"{line} {name}")


def _parameter(parameter: Any) -> tuple[str, str, str]:
    usage = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "option":
        usage = ", ".join(parameter.opts) + ("" if parameter.is_flag else f" {usage}")
    defaults = [f"${parameter.envvar}"] if parameter.envvar else []
    if parameter.default not in (None, "") and parameter.default is not False:
        defaults.append(str(parameter.default))
    default = "required" if parameter.required else ", else ".join(map(_code, defaults))
    return _code(usage), default, parameter.help or ""


def pages() -> dict[Path, str]:
    return {
        DIRECTORY / f"{page.__name__}.md": "\n\n".join((_NOTICE, *filter(None, page()))) + "\n"
        for page in (settings, rules, metrics, commands)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
