"""YAML in which names and values from a log stay text, whatever they hold."""

import re
import textwrap
from collections.abc import Iterable

import yaml

_WIDTH = 116
_KEYWORDS = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}


def scalar(text: str) -> str:
    if re.fullmatch(r"[A-Za-z_][\w.-]*", text, re.ASCII) and text.lower() not in _KEYWORDS:
        return text
    text = re.sub(r"\$\{\w+\}", r"$\g<0>", text)  # or loading it would read the environment
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=float("inf")).rstrip("\n")


def entry(text: str, why: str = "") -> str:
    return f"{text}  # {_one_line(why)}" if why else text


def comment(text: str) -> list[str]:
    lines = textwrap.wrap(_one_line(text), _WIDTH, break_on_hyphens=False, break_long_words=False)
    return [f"# {line}" for line in lines]


def flow_list(key: str, items: Iterable[str]) -> list[str]:
    lines = [f"{key}: ["]
    for item in items:
        if len(lines[-1]) + len(item) > _WIDTH:
            lines[-1:] = [lines[-1].rstrip(), "    "]
        lines[-1] += f"{scalar(item)}, "
    return [*lines[:-1], lines[-1].removesuffix(", ") + "]"]


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
