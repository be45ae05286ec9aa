"""The loader's speed from S3, through a relay that adds 30 ms to each request, against its speed from disk.

    python -m benchmarks.s3 [STEPS]

The store and the relay take from the loader's cores what AWS would not. So there are two stores: a server that only
sends ranges of files, and MinIO, if it is on PATH. It needs Linux.
"""

import fcntl
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from benchmarks.reference import BATCH, examples, reference_job
from daybreak import progress
from daybreak.cli.demo.server import loopback_environment
from daybreak.features.examples import ExampleFile, write_examples
from daybreak.features.schema import Schema
from daybreak.loading.batch import Examples
from daybreak.loading.loader import Loader
from daybreak.loading.readers import read_with_arrow, row_groups
from daybreak.loading.shards import plan_shards
from daybreak.storage.artifacts import copy_files
from daybreak.storage.location import Location
from daybreak.storage.s3 import S3Location
from daybreak.storage.uris import locate

BUCKET = S3Location("s3://examples")
DELAY_SECONDS = 0.03
FILE_STEPS, LANES, ROUNDS = 128, 24, 3


def _delay_requests(client: socket.socket, store: socket.socket) -> None:
    with suppress(OSError):
        while request := client.recv(1 << 16):
            time.sleep(DELAY_SECONDS)
            store.sendall(request)


def _pass_replies(client: socket.socket, store: socket.socket) -> None:
    """Move the bytes within the kernel, so that the relay costs little."""
    outlet, inlet = os.pipe()
    fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, 1 << 20)
    with suppress(OSError):
        while waiting := os.splice(store.fileno(), inlet, 1 << 20):
            while waiting:
                waiting -= os.splice(outlet, client.fileno(), waiting)
    with suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)  # the store has closed its end


def _relay(listener: socket.socket, port: int) -> None:
    while True:
        ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for end in ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for direction in (_delay_requests, _pass_replies):
            threading.Thread(target=direction, args=ends, daemon=True).start()


class _Ranges(BaseHTTPRequestHandler):
    """Answers a GET of /BUCKET/NAME with a range of the file NAME in the working directory."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self) -> None:
        with Path(Path(self.path).name).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            first, _, last = self.headers["Range"].removeprefix("bytes=").partition("-")
            start, stop = (int(first), int(last) + 1) if first else (size - int(last), size)
            self.send_response_only(206)
            self.send_header("ETag", '"constant"')
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
            self.send_header("Content-Length", str(stop - start))
            self.end_headers()
            self.connection.sendfile(file, start, stop - start)


def _serve_ranges(listener: socket.socket, folder: str) -> None:
    os.chdir(folder)
    server = ThreadingHTTPServer(listener.getsockname(), _Ranges, bind_and_activate=False)
    server.socket = listener
    server.serve_forever()


@contextmanager
def serving(serve: Callable[..., None], argument: object) -> Iterator[int]:
    """Run a server on loopback, in a process of its own. Yields its port, to which requests then go."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("fork").Process(target=serve, args=(listener, argument), daemon=True)
        process.start()
        try:
            yield use_port(listener.getsockname()[1])
        finally:
            process.kill()


@contextmanager
def minio(folder: Path) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = use_port(free.getsockname()[1])
    keys = {"ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"], "ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"]}
    settings = keys | dict.fromkeys(("UPDATE", "CALLHOME_ENABLE", "BROWSER"), "off")
    command = ["minio", "server", "--quiet", f"--address=127.0.0.1:{port}", f"--certs-dir={folder}-certs", str(folder)]
    with subprocess.Popen(command, env=os.environ | {f"MINIO_{key}": each for key, each in settings.items()}) as server:
        try:
            BUCKET.create_bucket()  # which waits for it to start
            yield port
        finally:
            server.kill()


def use_port(port: int) -> int:
    variables = loopback_environment(f"http://127.0.0.1:{port}")
    os.environ.clear()
    os.environ.update(variables)
    return port


def delivered(folder: Location, files: list[ExampleFile], schema: Schema) -> tuple[float, float]:
    """Read an epoch as one rank does. Returns rows per second, and this process's microseconds of CPU for a row."""
    plan = plan_shards([rows for file in files for rows in file.group_rows], LANES, BATCH)
    loader = Loader(plan, row_groups(folder, files), Examples(schema), read_with_arrow, 0, 128 << 20)
    started, used = time.monotonic(), time.process_time()
    rows = sum(batch.size for batch in loader.batches(0, 1, 0))
    return rows / (time.monotonic() - started), 1e6 * (time.process_time() - used) / rows


def compare(store: str, port: int, disk: Location, files: list[ExampleFile], schema: Schema) -> None:
    ratios = []
    with serving(_relay, port):
        (BUCKET / files[0].path).read_range(0, 1)  # makes the client
        for _ in range(ROUNDS):
            (local, local_cpu), (remote, remote_cpu) = (delivered(each, files, schema) for each in (disk, BUCKET))
            ratios.append(remote / local)
            print(
                f"disk {local:10,.0f} rows/s, {local_cpu:.2f} us of CPU a row; "
                f"{store} {remote:10,.0f} rows/s, {remote_cpu:.2f} us"
            )
    print(f"From {store}, 30 ms away, the loader has {median(ratios):.0%} of its speed from disk.")


def main(steps: int = 2048) -> None:
    progress.console.quiet = True
    rows = examples(min(steps, FILE_STEPS))
    with tempfile.TemporaryDirectory() as scratch:
        schema, disk = reference_job(Path(scratch), rows[:BATCH]).inputs(), locate(scratch) / "examples"
        files = [write_examples(disk, rows, "parquet") for _ in range(max(1, steps // FILE_STEPS))]
        with serving(_serve_ranges, disk.uri) as port:
            compare("a file server", port, disk, files, schema)
        if shutil.which("minio"):
            with minio(Path(scratch, "minio")) as port:
                copy_files(disk, BUCKET, [file.path for file in files])
                compare("MinIO", port, disk, files, schema)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
