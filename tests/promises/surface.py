"""List every public name. `python -m tests.promises.surface` adds the new ones to public_names.txt."""

import inspect
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer
from pydantic import BaseModel

from daybreak.cli.main import app
from daybreak.config.models import ModelSettings
from daybreak.config.root import Config
from daybreak.run import results
from daybreak.run.compare import Compared
from daybreak.run.explain import Explained
from daybreak.run.garbage_collection import GcResult
from daybreak.run.status import ModelStatus
from daybreak.run.tune import Tuned
from daybreak.serving.predict import Predicted
from daybreak.serving.publishing import Publication
from tests.docs.reference import product_kinds, public_fields

LIST = Path(__file__).with_name("public_names.txt")
MODULES = ("daybreak.consumer", "daybreak.embeddings", "daybreak.errors", "daybreak.spark_ml", "daybreak_airflow")
JSON = {
    "convert": results.Converted,
    "check": results.Checked,
    "encode": results.Encoded,
    "shard": results.Sharded,
    "train": results.Trained,
    "validate": results.Validated,
    "run": results.RunResult,
    "status": ModelStatus,
    "gc": GcResult,
    "predict --output": Predicted,
    "publish published": Publication,
    "compare": Compared,
    "tune": Tuned,
    "explain": Explained,
}


def recorded():
    return set(LIST.read_text().splitlines())


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield from (f"command {name} argument {at}: {each.name}" for at, each in enumerate(arguments))
        yield from (f"command {name} {flag}" for each in command.params for flag in each.opts if flag.startswith("-"))


def keys(annotation, path):
    """The keys below a config section or a JSON result, and the choices that each takes."""
    if get_origin(annotation) is Literal:
        yield from (f"{path} = {choice}" for choice in get_args(annotation))
    elif annotation is ModelSettings:
        yield from (line for kind in product_kinds().values() for line in keys(kind, path))
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in public_fields(annotation).items():
            yield (inner := f"{path}{'' if path.endswith(' ') else '.'}{name}")
            if name != "stage":
                yield from keys(field.annotation, inner)
    else:
        for part in get_args(annotation):
            yield from keys(part, path)


def parameters(function, path):
    for at, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self" and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            place = "keyword" if each.kind == each.KEYWORD_ONLY else at
            yield f"{path}({place}: {each.name}{'' if each.default is each.empty else ', optional'})"


def members(kind, path):
    """What a class has from Daybreak's own classes, and not from Keras's, Spark's or Airflow's."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("daybreak")]
    for base in reversed(ours):
        for name, member in vars(base).items():
            if not name.startswith(("_", "model_")):
                yield f"{path}.{name}"
            if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
                yield from parameters(member, path if name == "__init__" else f"{path}.{name}")
    yield from (f"{path}.{name}" for name in getattr(kind, "model_fields", ()))


def python():
    for module in map(import_module, MODULES):
        for name in getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]:
            yield (path := f"python {module.__name__}.{name}")
            found = getattr(module, name)
            yield from members(found, path) if inspect.isclass(found) else parameters(found, path)


def routes():
    from daybreak.serving.server import Follower, make_app
    from daybreak_airflow import pages, plugin

    yield from (f"route {plugin.PREFIX}{route.path}" for route in pages.app.routes)
    yield from (f"route serve {route.path}" for route in make_app("", Follower(None)).routes)


def quick_names():
    """Those that are found without importing TensorFlow, Spark or Airflow."""
    printed = (line for command, result in JSON.items() for line in keys(result, f"json {command} "))
    return {*commands(), *keys(Config, "config "), *printed}


def slow_names():
    return {*python(), *routes()}


if __name__ == "__main__":
    known = recorded() if LIST.exists() else set()
    LIST.write_text("".join(f"{line}\n" for line in sorted(known | quick_names() | slow_names())))
