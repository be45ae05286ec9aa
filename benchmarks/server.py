"""The latency of `daybreak serve` under load, on KuaiRand: python -m benchmarks.server [--registry DIR]

Each client sends its next request as soon as it has an answer, from the same machine.
"""

import argparse
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from benchmarks.ranking import CANDIDATES, ROUNDS, request, trained

LOADS = ((1, 1), (1, 8), (CANDIDATES, 1), (CANDIDATES, 8))
"""Rows in a request, and clients."""


def ask(url: str, rows: int, seconds: float, _: int) -> list[float]:
    """Send requests for so long, and give the time that each took."""
    (context, candidates), address, times = request(), urlsplit(url), []
    body, end = json.dumps({"context": context, "instances": candidates[:rows]}).encode(), time.monotonic() + seconds
    with closing(HTTPConnection(address.netloc)) as connection:
        while (started := time.monotonic()) < end:
            connection.request("POST", f"{address.path}:predict", body)
            text = (reply := connection.getresponse()).read()
            times.append(time.monotonic() - started)
            assert reply.status == 200, text
    return times


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--registry")
    parser.add_argument("--seconds", type=float, default=4, help="of each load in each round")
    arguments, config = parser.parse_args(), Path(__file__).parents[1] / "examples/kuairand.yaml"
    times = {load: [] for load in LOADS}
    with trained(arguments.registry) as registry:
        command = ["daybreak", "serve", config, "--port", "0", "--set", f"registry={Path(registry).absolute()}"]
        with subprocess.Popen([sys.executable, "-m", *command], stdout=subprocess.PIPE, text=True) as server:
            try:
                ask(url := server.stdout.readline().strip(), CANDIDATES, 1, 0)
                for rows, clients in LOADS * ROUNDS:
                    with ThreadPoolExecutor(clients) as pool:
                        for each in pool.map(partial(ask, url, rows, arguments.seconds), range(clients)):
                            times[rows, clients] += each
            finally:
                server.terminate()
    for (rows, clients), found in times.items():
        (median, slowest), rate = 1000 * np.percentile(found, [50, 99]), len(found) / ROUNDS / arguments.seconds
        print(f"{rows:4} rows, {clients} clients: median {median:.1f} ms, p99 {slowest:.1f} ms, {rate:,.0f} requests/s")


if __name__ == "__main__":
    main()
