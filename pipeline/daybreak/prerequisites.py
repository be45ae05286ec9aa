"""The programs that pip cannot install: Java for Spark, and a C++ toolchain for Horovod.

The Makefile runs this module before any dependency is installed, so it uses only the standard library.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from daybreak.errors import PermanentError

OLDEST_JAVA = 17


@dataclass(frozen=True)
class Program:
    name: str
    is_present: Callable[[], bool]
    packages: dict[str, str]
    """Package names, by package manager."""

    def install_command(self) -> list[str]:
        manager = next((name for name in self.packages if shutil.which(name)), "apt-get")
        return [manager, "install", *([] if manager == "brew" else ["-y"]), *self.packages[manager].split()]


def java_version() -> int | None:
    """Find the major version of the Java that Spark would start, or None where there is none."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(str(Path(home, "bin", "java")) if home else "java")
    if java is None:
        return None
    answer = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=60, check=False)
    found = re.search(r'version "(?:1\.)?(\d+)', answer.stderr)
    return int(found[1]) if found else None


JAVA = Program(
    name=f"Java {OLDEST_JAVA} or later",
    is_present=lambda: (java_version() or 0) >= OLDEST_JAVA,
    packages={"apt-get": "default-jre-headless", "dnf": "java-21-openjdk-headless", "brew": "openjdk@21"},
)
COMPILER = Program(
    name="a C++ compiler and make",
    is_present=lambda: bool(shutil.which(os.environ.get("CXX", "c++")) and shutil.which("make")),
    packages={"apt-get": "g++ make", "dnf": "gcc-c++ make", "brew": "gcc make"},
)


def require(program: Program) -> None:
    """Raise, naming the command that installs the program, unless it is there."""
    if not program.is_present():
        command = program.install_command()
        sudo = "" if command[0] == "brew" else "sudo "
        raise PermanentError(f"Daybreak needs {program.name}. Install it with: {sudo}{' '.join(command)}")


def install(program: Program) -> None:
    """Install a missing program where this user may do so without a password; otherwise raise as `require` does."""
    command = program.install_command()
    if not program.is_present() and shutil.which(command[0]) and (prefix := _privilege()) is not None:
        if command[0] == "apt-get":
            subprocess.run([*prefix, "apt-get", "update"], stdout=sys.stderr, check=False)
        subprocess.run([*prefix, *command], stdout=sys.stderr, check=False)
    require(program)


def _privilege() -> list[str] | None:
    if os.geteuid() == 0:
        return []
    if (
        shutil.which("sudo")
        and subprocess.run(["sudo", "-n", "true"], capture_output=True, check=False).returncode == 0
    ):
        return ["sudo", "-n"]
    return None


if __name__ == "__main__":
    try:
        install(JAVA)
        install(COMPILER)
    except PermanentError as error:
        sys.exit(str(error))
