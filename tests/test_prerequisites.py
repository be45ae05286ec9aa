"""Finding Java and a compiler. PATH holds only scripts that stand in for them, so nothing is really installed."""

import os
import shutil

import pytest

from daybreak.errors import PermanentError
from daybreak.prerequisites import COMPILER, JAVA, install, java_version, require

MOVE = shutil.which("mv")


@pytest.fixture
def program(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for name in ("JAVA_HOME", "CXX"):
        monkeypatch.delenv(name, raising=False)

    def add(name, script=""):
        path = tmp_path / "bin" / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    return add


def java(version):
    return f"echo 'openjdk version \"{version}\" 2026-01-20' >&2"


@pytest.mark.parametrize(("version", "major"), [("1.8.0_392", 8), ("17.0.9", 17), ("21", 21), ("25-ea", 25)])
def test_javas_major_version_is_read_in_each_of_its_forms(program, version, major):
    program("java", java(version))

    assert java_version() == major


def test_java_home_decides_as_it_does_for_spark(program, tmp_path, monkeypatch):
    program("java", java("21"))
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "elsewhere"))

    assert java_version() is None


@pytest.mark.parametrize(
    ("manager", "command"),
    [
        ("apt-get", ": sudo apt-get install -y default-jre"),
        ("dnf", ": sudo dnf install -y"),
        ("brew", ": brew install"),
    ],
)
def test_an_old_java_is_refused_with_this_systems_install_command(program, manager, command):
    program("java", java("11.0.2"))
    program(manager)

    with pytest.raises(PermanentError, match=f"Java 17 or later.*{command}"):
        require(JAVA)


def test_a_compiler_without_make_is_not_enough(program):
    program("c++")
    assert not COMPILER.is_present()

    program("make")
    assert COMPILER.is_present()


def test_root_installs_what_is_missing(program, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    packaged = program("packaged", java("17"))
    program("apt-get", f'[ "$1" = install ] && {MOVE} {packaged} {packaged.with_name("java")}')

    install(JAVA)

    assert java_version() == 17


def test_a_user_who_would_need_a_password_is_told_the_command(program, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    program("sudo", "exit 1")
    program("apt-get", f": > {tmp_path}/ran")

    with pytest.raises(PermanentError, match="sudo apt-get install"):
        install(JAVA)
    assert not (tmp_path / "ran").exists()
