"""What the terminal says of a judged model."""

import shlex

import pytest

from tests.runs import day


def test_every_verdict_shows_the_paired_difference_and_its_interval(project, command):
    rejected = command("run", project.path, "--day", day(3), "--set", "gate={min_auc: 0.99, group_by: user}")
    result = project.run(3, "gate={min_auc: 0.99, group_by: user}")
    gain, second = result.auc_gain, project.results[1].auc_gain

    assert gain.low < gain.value == pytest.approx(result.metrics.auc - result.champion_metrics.auc)
    assert f"auc gain:         {gain.value:+.4f} ({gain.low:+.4f} to {gain.high:+.4f})" in rejected
    assert f"group auc gain:   {result.group_auc_gain.value:+.4f} (" in rejected
    assert f"({second.low:+.4f} to {second.high:+.4f})" in command(
        "run", project.path, "--from", day(1), "--to", day(2)
    )


def test_a_new_input_is_taken_by_the_suggested_command_and_models_names_the_change(project, command):
    changed = ["--set", "features.categorical=[user, item, device]", "--set", "model.l2=3"]
    held = command("run", project.path, "--day", day(3), *changed)
    command(*shlex.split(held.rpartition("once: daybreak ")[2]))
    third = project.registry.pointer().champion

    assert "accept_changes" not in held
    assert "promoted" in command("run", project.path, "--day", day(4), *changed)
    listing = command("models", project.path)
    assert f"{third} changed:\n  features.categorical: +device\n  model.l2: default -> 3\n" in listing
    assert listing.count("changed:") == 1
