"""Build Horovod for this environment. Its last release predates current TensorFlow, so pip alone cannot."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

from filelock import FileLock

from daybreak import prerequisites, progress
from daybreak.errors import PermanentError, TransientError
from daybreak.training.horovod_recipe import CPU, GPU, SOURCE_SHA256, VERSION, Recipe, gpu_toolchain

BUILD_TIMEOUT_SECONDS = 3600
CACHE_PREFIX = "daybreak-horovod-"


def ensure_horovod(gpu: bool = False) -> Path:
    """The path of `horovodrun`, after building and installing Horovod if this environment lacks it."""
    recipe, acceptable = (GPU, [GPU]) if gpu else (CPU, [CPU, GPU])
    if not _is_installed(acceptable):
        folder = _cache_folder(recipe)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock", timeout=BUILD_TIMEOUT_SECONDS):
            if not _is_installed(acceptable):
                wheel = next(folder.glob("*.whl"), None) or _build(recipe, folder)
                _pip(["install", "--no-deps", "--force-reinstall", str(wheel)], folder / "install.log")
    return Path(shutil.which("horovodrun", path=_search_path()) or "horovodrun")


def _is_installed(acceptable: list[Recipe]) -> bool:
    """A Horovod that the user installed is theirs to keep; one of ours must match this environment."""
    try:
        origin = metadata.distribution("horovod").read_text("direct_url.json") or ""
    except metadata.PackageNotFoundError:
        return False
    return CACHE_PREFIX not in origin or any(_cache_folder(recipe).name in origin for recipe in acceptable)


def _cache_folder(recipe: Recipe) -> Path:
    """A GPU build finds NCCL by its path, and so belongs to one environment."""
    inputs = (sys.implementation.cache_tag, platform.machine(), metadata.version("tensorflow"), VERSION, *recipe)
    key = hashlib.sha256((repr(inputs) + sys.prefix * (recipe is GPU)).encode()).hexdigest()[:16]
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "daybreak", CACHE_PREFIX + key)


def _build(recipe: Recipe, folder: Path) -> Path:
    prerequisites.require(prerequisites.COMPILER)
    log = folder / "build.log"
    with progress.timed("Building Horovod, once (about 4 minutes)"), tempfile.TemporaryDirectory(dir=folder) as scratch:
        flags = recipe.flags | (gpu_toolchain(Path(scratch)) if recipe is GPU else {})
        source = _fetch_source(Path(scratch), log)
        for edit in recipe.edits:
            file = source / edit.path
            file.write_text(file.read_text().replace(edit.old, edit.new))
        options = ["--verbose", "--no-deps", "--no-build-isolation", "--wheel-dir", scratch]
        _pip(["wheel", *options, str(source)], log, flags)
        (wheel,) = Path(scratch).glob("*.whl")
        return wheel.rename(folder / wheel.name)


def _fetch_source(folder: Path, log: Path) -> Path:
    options = ["--no-deps", "--no-binary", "horovod", "--no-build-isolation", "--dest", str(folder)]
    _pip(["download", *options, f"horovod=={VERSION}"], log)
    archive = folder / f"horovod-{VERSION}.tar.gz"
    if (found := hashlib.sha256(archive.read_bytes()).hexdigest()) != SOURCE_SHA256:
        raise PermanentError(f"{archive.name} has SHA-256 {found}, not {SOURCE_SHA256}. Check pip's index settings.")
    with tarfile.open(archive) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # added in Python 3.11.4
        files.extractall(folder)
    return folder / f"horovod-{VERSION}"


def _search_path() -> str:
    return os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])


def _pip(arguments: list[str], log: Path, flags: dict[str, str] = CPU.flags) -> None:
    path = os.pathsep.join(filter(None, [sysconfig.get_path("scripts"), flags.get("PATH"), os.environ.get("PATH")]))
    environment = {"MAKEFLAGS": f"-j{os.cpu_count() or 1}", **flags, "PATH": path}
    with log.open("w") as output:
        finished = subprocess.run(
            [sys.executable, "-m", "pip", *arguments],
            env=os.environ | environment,
            stdout=output,
            stderr=subprocess.STDOUT,
            timeout=BUILD_TIMEOUT_SECONDS,
            check=False,
        )
    if finished.returncode:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-15:])
        raise TransientError(f"`pip {arguments[0]}` failed for Horovod. The whole log is {log}; it ends:\n{tail}")
