"""Three hosts on one machine, each in a network namespace with no way out: a driver, and two workers.

Each worker has a /tmp of its own, which hides the test's files from it. So they share the installation and S3, no more.
"""

import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pyspark

from daybreak.cli.demo.server import loopback_environment
from tests.airflow.configs import wait_until
from tests.cluster.minio import SETTINGS, minio_command, program

ADDRESSES = {"driver": "10.77.0.1", "a": "10.77.0.2", "b": "10.77.0.3"}
WORKERS = ("a", "b")
MASTER = f"spark://{ADDRESSES['driver']}:7077"
ENDPOINT = f"http://{ADDRESSES['driver']}:9000"
WRONG_KEYS = {"AWS_ACCESS_KEY_ID": "nobody", "AWS_SECRET_ACCESS_KEY": "wrong", "AWS_SESSION_TOKEN": "stale"}
"""What each host has of its own, so that only those that a command brings can work."""
SPARK_CLASS = Path(pyspark.__file__).with_name("bin") / "spark-class"
SSHD = """
HostKey /tmp/host_key
AuthorizedKeysFile /tmp/user_key.pub
PidFile none
StrictModes no
PasswordAuthentication no
UsePAM no
"""


class Network:
    def __init__(self, folder):
        self.folder, self._names, self._started = folder, {}, []
        self._programs = {name: program(name, "/usr/sbin") for name in ("ip", "sshd", "ssh", "ssh-keygen", "unshare")}
        self._minio = minio_command(folder / "s3", f"{ADDRESSES['driver']}:9000")

    def open(self):
        self._wire()
        self.start("driver", "minio", *self._minio, **SETTINGS)
        master = ["org.apache.spark.deploy.master.Master", "--host", ADDRESSES["driver"]]
        self.start("driver", "master", SPARK_CLASS, *master)
        self._start_ssh()
        self.spark_workers = {host: self.start_spark_worker(host) for host in WORKERS}
        wait_until(lambda: self.log("master").count("Registering worker") >= 2)

    def close(self):
        for name in self._names.values():
            for pid in self.ip("netns", "pids", name).split():
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(int(pid)).kill()
            self.ip("netns", "delete", name)
        for process in self._started:
            process.wait()

    def ip(self, *arguments):
        return subprocess.run([self._programs["ip"], *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout

    def link(self, host, state):
        self.ip("-n", self._names["driver"], "link", "set", f"to-{host}", state)

    def commands_on(self, host):
        commands = {}
        for pid in map(int, self.ip("netns", "pids", self._names[host]).split()):
            with suppress(psutil.NoSuchProcess):
                commands[pid] = " ".join(psutil.Process(pid).cmdline())
        return commands

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def start(self, host, name, *command, **variables):
        """Its stderr goes to the log of this name, and its stdout beside it. A variable given as None is unset."""
        if host != "driver":
            private = f"mount --bind {shlex.quote(str(self.folder / host))} /tmp && cd /tmp"
            # As on Debian, the host's own name leads to loopback. Only train.network_interface lets the ranks meet.
            (self.folder / host / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {host}\n")
            named = f'hostname {host} && {private} && mount --bind hosts /etc/hosts && exec "$@"'
            command = (self._programs["unshare"], "--mount", "--uts", "sh", "-c", named, "sh", *command)
        environment = loopback_environment(ENDPOINT) | WRONG_KEYS | variables
        environment |= {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "SPARK_LOCAL_IP": ADDRESSES[host]}
        environment |= {"SPARK_HOME": str(SPARK_CLASS.parents[1]), "PYSPARK_PYTHON": sys.executable, "TMPDIR": "/tmp"}
        environment = {name: value for name, value in environment.items() if value is not None}
        inside = [self._programs["ip"], "netns", "exec", self._names[host], *map(str, command)]
        with (self.folder / f"{name}.out").open("w") as out, (self.folder / f"{name}.log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": log}
            self._started.append(subprocess.Popen(inside, env=environment, cwd=self.folder, **streams))
        return self._started[-1]

    def start_spark_worker(self, host):
        options = ["--host", ADDRESSES[host], "--cores", "1", "--memory", "2g", "--work-dir", "/tmp/spark"]
        return self.start(host, f"spark-{host}", SPARK_CLASS, "org.apache.spark.deploy.worker.Worker", *options, MASTER)

    def _wire(self):
        for host in ADDRESSES:
            self.ip("netns", "add", name := f"daybreak-{os.getpid()}-{host}")
            self._names[host] = name
        driver = self._names["driver"]
        self.ip("-n", driver, "link", "add", "eth0", "address", "02:00:00:00:00:01", "type", "bridge")
        for host in WORKERS:
            peer = ["peer", "name", "eth0", "netns", self._names[host]]
            self.ip("-n", driver, "link", "add", f"to-{host}", "type", "veth", *peer)
            self.ip("-n", driver, "link", "set", f"to-{host}", "master", "eth0", "up")
        for host, name in self._names.items():
            self.ip("-n", name, "address", "add", f"{ADDRESSES[host]}/24", "dev", "eth0")
            for interface in ("lo", "eth0"):
                self.ip("-n", name, "link", "set", interface, "up")

    def _start_ssh(self):
        """A script on the PATH gives ssh the test's known hosts, so that the user's own are left alone."""
        for key in ("host_key", "user_key"):
            subprocess.run(
                [self._programs["ssh-keygen"], "-qN", "", "-t", "ed25519", "-f", self.folder / key], check=True
            )
        (self.folder / "known_hosts").write_text(f"10.77.0.* {(self.folder / 'host_key.pub').read_text()}")
        (self.folder / "bin").mkdir()
        options = f"-F none -o UserKnownHostsFile={self.folder}/known_hosts"
        (self.folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {self._programs["ssh"]} {options} "$@"\n')
        (self.folder / "bin/ssh").chmod(0o755)
        Path("/run/sshd").mkdir(exist_ok=True)
        for host in WORKERS:
            (self.folder / host).mkdir()
            (self.folder / host / "sshd_config").write_text(SSHD)
            for key in ("host_key", "user_key.pub"):
                os.link(self.folder / key, self.folder / host / key)
            self.start(host, f"sshd-{host}", self._programs["sshd"], "-De", "-f", "/tmp/sshd_config")
