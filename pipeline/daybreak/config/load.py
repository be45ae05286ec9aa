"""Read a config file: YAML, then `--set` overrides, then ${VAR}, then validation."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from daybreak.config.root import Config
from daybreak.config.variables import expand_variables
from daybreak.errors import PermanentError
from daybreak.storage.uris import locate

_PLAIN_SPELLINGS = {
    "int": r"0|-?[1-9]\d*",
    "float": r"-?(0|[1-9]\d*)\.(0|\d*[1-9])",
    "bool": "(?i)true|false|off",
    "null": "null|~|",
    "timestamp": "(?!)",
    "value": "(?!)",
}


class _Loader(yaml.SafeLoader):
    """Refuses a key given twice, of which YAML would silently keep the last, and keeps values as they are spelled.

    YAML 1.1 reads 007 as 7, 1.10 as 1.1 and `no` as false. As text they still suit a key that wants a number or a flag.
    """

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        spelling = _PLAIN_SPELLINGS.get(tag.rpartition(":")[2])
        return self.DEFAULT_SCALAR_TAG if spelling and not re.fullmatch(spelling, value) else tag

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load_config(uri: str | Path, overrides: Sequence[str] = ()) -> Config:
    """Load a config from a path or s3:// address. Each override is `dotted.key=value`."""
    location = locate(uri)
    try:
        document = _parse(location.read(), str(location))
    except FileNotFoundError:
        raise PermanentError(f"There is no config at {location}. `daybreak init FILE` writes one.") from None
    if document is None:
        raise PermanentError(f"{location} is empty. If `daybreak init` was to fill it, see why that failed.")
    if not isinstance(document, dict):
        raise PermanentError(f"{location} is not a config: it needs the keys name, source, label and features.")
    for override in overrides:
        _apply(override, document)
    try:
        return Config.from_document(expand_variables(document), document, location)
    except RecursionError:
        raise PermanentError(f"{location} has an anchor that contains itself. Write the value out.") from None
    except ValidationError as error:
        problems = "".join(f"\n  {_describe(problem)}" for problem in _first_causes(error))
        raise PermanentError(f"{location} needs correcting:{problems}") from None


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise PermanentError(
            f"{origin}{line} is not valid YAML: {error.problem}. Indent with plain spaces, and put quotes "
            "around values that hold { } * : or #."
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise PermanentError(f"{origin} is not YAML in UTF-8: {error}") from None


def _apply(override: str, document: dict[str, Any]) -> None:
    path, found, text = override.partition("=")
    if not found:
        raise PermanentError(f"--set takes key=value, such as train.workers=3; got {override!r}.")
    *parents, key = path.split(".", 2 if path.startswith(("spark.conf.", "source.derive.", "source.types.")) else -1)
    section: Any = document
    for parent, inner in pairwise([*parents, key]):
        if isinstance(section, list):
            section = section[int(parent)]
        else:
            section[parent] = section.get(parent) or {}
            section = section[parent]
        is_entry = isinstance(section, list) and inner != key and inner in map(str, range(len(section)))
        if not isinstance(section, dict) and not is_entry:
            raise PermanentError(f"--set {path}: {parent} has no keys of its own. Set its whole value.")
    if path in ("holdout.days", "holdout.fraction"):
        section.pop("days" if key == "fraction" else "fraction", None)
    section[key] = _override_value(text)


def _override_value(text: str) -> Any:
    """Parse an override as YAML, or else keep its text, so that `|` and `{day}/*.csv` need no quotes."""
    try:
        value = _parse(text, "--set")
    except PermanentError:
        return text
    is_lost = value in ("", None) and text not in ('""', "''", "", "null", "~")
    return text if is_lost or (isinstance(value, dict) and re.fullmatch(r"\{day(:\S*)?\}", text)) else value


def _first_causes(error: ValidationError) -> list[ErrorDetails]:
    """Pick the errors worth showing. It leaves out "too short", which pydantic adds for a list whose items failed."""
    return [problem for problem in error.errors() if problem["type"] != "too_short"] or error.errors()


def _describe(problem: ErrorDetails) -> str:
    key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    if problem["type"] == "missing":
        return f"{key} is required. Add it."
    if problem["type"] == "value_error":
        return f"{key}{': ' if key else ''}{problem['ctx']['error']}"
    if key == "name" and problem["type"] == "string_pattern_mismatch":
        return f"name: {problem['input']!r:.80} must suit a DAG and a folder. Use A to Z, digits, _ . and -."
    found = "" if key.startswith("spark") else f"; found {problem['input']!r:.80}"
    return f"{key}: {problem['msg']}{found}."
