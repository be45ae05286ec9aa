"""What small days cost, in units of `import tensorflow`: python -m benchmarks.startup [ROUNDS]

Each command starts cold, on its own copy of a project whose first day has been run. A further day's cost is the
difference between a longer and a shorter range of days.
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.month import TINY_ROWS, day, run_untimed, timed, write_project
from benchmarks.rounds import spread
from daybreak import progress

WARM_ROWS = 300_000


def command_seconds(config: Path, command: str, first: int, last: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        # The logs stay where they are: a file's stamp says whether it has been converted.
        for name in ("work", "models"):
            shutil.copytree(config.parent / name, Path(scratch, name))
        stores = [f"--set=workdir={scratch}/work", f"--set=registry={scratch}/models/month"]
        stores += [f"--output={scratch}/compare.html"] if command == "compare" else []
        return timed("-m", "daybreak", command, config, f"--from={day(first)}", f"--to={day(last)}", *stores)[0]


def import_seconds() -> float:
    return timed("-c", "import tensorflow")[0]


def one_round(tiny: Path, warm: Path) -> dict[str, tuple[float, float]]:
    """Give each case's seconds, with the mean of the imports just before and after it."""
    imports, seconds = [import_seconds()], {}
    alone = command_seconds(tiny, "run", 2, 2)
    seconds["A tiny day"] = alone
    seconds["Each further day of a replay"] = (command_seconds(tiny, "run", 2, 6) - alone) / 4
    seconds[f"A warm day of {WARM_ROWS:,} rows"] = command_seconds(warm, "run", 2, 2)
    imports.append(import_seconds())
    shorter, longer = (command_seconds(tiny, "compare", 1, last) for last in (3, 5))
    imports.append(import_seconds())
    found = {title: (each, statistics.mean(imports[:2])) for title, each in seconds.items()}
    return found | {"Each further day of compare": ((longer - shorter) / 2, statistics.mean(imports[1:]))}


def main(rounds: int = 3) -> None:
    progress.console.quiet, results = True, []
    with tempfile.TemporaryDirectory() as scratch:
        tiny = write_project(Path(scratch, "tiny"), 6, TINY_ROWS)
        warm = write_project(Path(scratch, "warm"), 2, WARM_ROWS)
        for config in (tiny, warm):
            run_untimed(config, 1)
        for number in range(1, rounds + 1):
            results.append(one_round(tiny, warm))
            print(f"Round {number}:", ", ".join(f"{each:.1f} s" for each, _ in results[-1].values()), flush=True)
    print("The median, with the least and the most")
    print(f"  import tensorflow: {spread([unit for found in results for _, unit in found.values()], '.2f')} s")
    for title in results[0]:
        pairs = [found[title] for found in results]
        in_imports = spread([seconds / unit for seconds, unit in pairs], ".2f")
        print(f"  {title}: {in_imports} imports, {spread([seconds for seconds, _ in pairs], '.2f')} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
