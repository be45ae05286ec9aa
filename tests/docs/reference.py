"""Write docs/config.md from the config's models: python -m tests.docs.reference"""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from daybreak.config.models import ModelSettings, NetworkSettings, settings_classes
from daybreak.config.root import Config

PAGE = Path(__file__).parents[2] / "docs/config.md"
INTRODUCTION = """# Config reference

Every key, from the config's models; `make docs` writes this page. [Running](running.md#the-config) has an example,
and says how the file is read. `[]` marks an entry of a list, and `<name>` one of a mapping.
"""
HEADER = ("| Key | Default | Meaning |", "|---|---|---|")


def product_kinds():
    """Each kind's settings, without those that tests add."""
    return {name: kind for name, kind in settings_classes().items() if kind.__module__.startswith("daybreak.")}


def public_fields(model):
    return {name: field for name, field in model.model_fields.items() if not field.exclude}


def _model_tables():
    yield "\n## model\n"
    kinds = ", ".join(f"`{name}`" for name in product_kinds())
    yield f"`kind` is one of {kinds}, and by default `dlrm`. These keys are for any network.\n"
    shared = {name: field for name, field in NetworkSettings.model_fields.items() if name != "kind"}
    yield from (*HEADER, *(_row(*each) for each in shared.items()))
    for kind, settings in product_kinds().items():
        if own := {name: field for name, field in public_fields(settings).items() if name not in (*shared, "kind")}:
            yield from (f"\n### model, with kind: {kind}\n", *HEADER, *(_row(*each) for each in own.items()))
        for name, field in own.items():
            for section, suffix in _sections(field):
                yield from _tables(section, f"model.{name}{suffix}")


def _parts(annotation, suffix=""):
    """The types within it, each with what stands between the key and them."""
    yield annotation, suffix
    more = {tuple: "[]", list: "[]", dict: ".<name>"}.get(get_origin(annotation), "")
    for part in get_args(annotation):
        yield from _parts(part, suffix + more)


def _sections(field):
    return [
        (kind, suffix)
        for kind, suffix in _parts(field.annotation)
        if isinstance(kind, type) and issubclass(kind, BaseModel)
    ]


def _row(name, field):
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    is_blank = isinstance(default, BaseModel) or default in (None, (), {})
    shown = "required" if field.is_required() else "" if is_blank else f"`{json.dumps(to_jsonable_python(default))}`"
    choices = [value for kind, _ in _parts(field.annotation) if get_origin(kind) is Literal for value in get_args(kind)]
    takes_numbers = any(kind in (int, float) for kind, _ in _parts(field.annotation))
    listed = f" One of {', '.join(f'`{value}`' for value in choices)}."
    meaning = field.description + listed * bool(choices and not takes_numbers)
    escaped = meaning.replace("|", "\\|").replace("*", "\\*").replace("<", "&lt;")
    return f"| `{name}` | {shown} | {escaped} |"


def _tables(model, path="", shown=()):
    """Keys that an earlier table has, through a shared base, are named and not repeated."""
    own = {
        name: field
        for name, field in model.model_fields.items()
        if not any(_is_same(field, each.get(name)) for each in shown)
    }
    yield f"\n{'###' if '.' in path else '##'} {path.replace('<', '&lt;') or 'Top level'}\n"
    if repeated := [f"`{name}`" for name in model.model_fields if name not in own]:
        yield f"As above: {', '.join(repeated)}.\n"
    yield from HEADER if own else ()
    yield from (_row(*each) for each in own.items())
    shown = [model.model_fields]
    for name, field in own.items():
        for kind, suffix in _sections(field):
            inner = f"{path}.{name}{suffix}".lstrip(".")
            yield from _model_tables() if kind is ModelSettings else _tables(kind, inner, shown)
            shown.append(kind.model_fields)


def _is_same(field, other):
    return other is not None and (field.description, field.default) == (other.description, other.default)


def page():
    return INTRODUCTION + "\n".join(_tables(Config)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
