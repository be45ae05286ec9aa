"""Self-contained pages that explain decisions: no scripts, and nothing fetched."""

from functools import cache

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from daybreak.reports.charts import Axis, Plot


def render(template: str, **values: object) -> bytes:
    """Render a template. Everything is escaped, so values from the logs stay text."""
    return _environment().get_template(template).render(**values).encode()


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("daybreak.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(Axis=Axis, Plot=Plot)
    environment.filters.update(number=_number, commas="{:,}".format, duration=_duration, yaml=_yaml)
    return environment


def _number(value: float | None, form: str = ".4f") -> str:
    return "–" if value is None else format(value, form).replace("-", "−")


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.1f} min"


def _yaml(document: object) -> str:
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, default_flow_style=None)
