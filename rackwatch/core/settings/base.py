"""Strict settings, with errors that say where the mistake is and what was probably meant."""

import difflib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from rackwatch.core import hostlist
from rackwatch.core.errors import InputError

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def unknown(noun: str, name: object, known: Iterable[str]) -> str:
    choices = sorted(known)
    close = difflib.get_close_matches(str(name), choices, n=1, cutoff=0.5)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
    return f"unknown {noun} {name!r}; {hint}"


def _expand_hosts(given: Any) -> Any:
    entries = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [host for entry in entries for host in hostlist.expand(str(entry))]


def _anchor(path: Path, info: ValidationInfo) -> Path:
    # Links are not resolved: a mounted secret is replaced by pointing its link elsewhere.
    return Path(info.context or "", path).absolute()


# A path in a settings file. It is absolute once parsed, so its users need to know no directory.
SitePath = Annotated[Path, AfterValidator(_anchor)]
OwnerName = Annotated[str, Field(pattern=r"^[^/\x00-\x1f]+$", max_length=200)]
Hosts = Annotated[tuple[OwnerName, ...], BeforeValidator(_expand_hosts)]


class Section(BaseModel):
    """A part of a settings file."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        hide_input_in_errors=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, given: Any) -> Any:
        if given is None:  # A heading with nothing under it.
            return {}
        known = cls.model_fields
        if isinstance(given, dict) and (strays := [key for key in given if key not in known]):
            # A slip such as `{url:https://HOST/SECRET}` makes a key of the URL.
            names = (re.sub(r"[:/?].*", "...", str(key)) for key in strays)
            raise ValueError("; ".join(unknown("setting", name, known) for name in names))
        return given


S = TypeVar("S", bound=Section)


def parse(shape: type[S], given: Any, place: Sequence[str] = (), directory: Path = Path()) -> S:
    """Relative paths start at `directory`, which validators get as their context."""
    try:
        return shape.model_validate(given, context=directory)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            steps = (f"[{s}]" if isinstance(s, int) else f".{s}" for s in (*place, *problem["loc"]))
            where = "".join(steps).lstrip(".")
            cause = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "literal_error":
                cause += f", not {problem['input']!r}"
            lines.append(f"{where}: {cause}" if where else cause)
        raise InputError("\n".join(lines)) from None


class _NamesLoader(_Loader):  # type: ignore[misc, valid-type]
    """YAML that refuses a repeated key, and keeps `on`, `off` and `007` as they were typed."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in keys:
                    problem = f"{key.value!r} is set twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                keys.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_bool(self, node: yaml.ScalarNode) -> Any:
        return {"true": True, "false": False}.get(node.value.lower(), node.value)

    def construct_int(self, node: yaml.ScalarNode) -> Any:
        padded = len(node.value) > 1 and node.value.isdigit() and node.value.startswith("0")
        return node.value if padded else self.construct_yaml_int(node)


_NamesLoader.add_constructor("tag:yaml.org,2002:bool", _NamesLoader.construct_bool)
_NamesLoader.add_constructor("tag:yaml.org,2002:int", _NamesLoader.construct_int)


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), _NamesLoader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{path}: {line}{error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not YAML text: {error}") from None


def load(shape: type[S], path: Path) -> S:
    given = read_yaml(path)
    try:
        return parse(shape, given, directory=path.parent)
    except InputError as error:
        raise InputError("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from None
