import pytest
from typer.testing import CliRunner

from daybreak.cli import main
from daybreak.spark import InlineCluster


@pytest.fixture
def command(monkeypatch):
    """Run a command in this process, without Spark."""
    monkeypatch.setattr("daybreak.spark.Cluster", lambda _: InlineCluster())
    monkeypatch.setattr(main, "keep_stdout_for_results", lambda: None)
    monkeypatch.setattr(main.signal, "signal", lambda *_: None)
    return lambda *arguments: CliRunner().invoke(main.app, [*map(str, arguments)], catch_exceptions=False).stdout
