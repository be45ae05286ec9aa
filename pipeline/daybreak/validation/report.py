"""One self-contained page that explains a decision."""

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_report(**values: object) -> bytes:
    """Everything is escaped, so values from the logs stay text."""
    environment = Environment(loader=PackageLoader("daybreak.validation"), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("report.html").render(**values).encode()
