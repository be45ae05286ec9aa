import shutil
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from daybreak.config.training import TrainConfig
from daybreak.distributed.hosts import ranks_by_host
from daybreak.distributed.launcher import try_ranks
from daybreak.errors import PermanentError, TransientError
from daybreak.storage.uris import locate
from tests.distributed.logical_gpus import with_gpus
from tests.training.jobs import examples, job_for, logits, train, trained_here


def test_hosts_are_filled_in_order(tmp_path):
    (tmp_path / "hosts").write_bytes(b"\xef\xbb\xbf# the rack\r\na slots=2\r\n\r\nb:4  # new\r\nc slots=1\r\n")

    assert ranks_by_host(TrainConfig(workers=3, hostfile=str(tmp_path / "hosts"))) == {"a": 2, "b": 1}
    assert ranks_by_host(TrainConfig(workers=3)) == {"localhost": 3}


def test_a_hostfile_without_hosts_is_refused(tmp_path):
    (tmp_path / "hosts").write_text("# none yet\n")

    with pytest.raises(PermanentError, match="names no host"):
        ranks_by_host(TrainConfig(hostfile=str(tmp_path / "hosts")))


def test_too_few_slots_and_a_bad_line_are_refused(tmp_path):
    (tmp_path / "hosts").write_text("a slots=2\nb slots=two\n")

    with pytest.raises(PermanentError, match="the hosts have 2 slots"):
        ranks_by_host(TrainConfig(workers=3, hosts=["a:2"]))
    with pytest.raises(PermanentError, match="line 2 is 'b slots=two'"):
        ranks_by_host(TrainConfig(hostfile=str(tmp_path / "hosts")))


@pytest.fixture
def second_host(tmp_path, monkeypatch):
    """An ssh server on another loopback address, and an `ssh` that knows it."""
    if not (sshd := shutil.which("sshd", path="/usr/sbin")):
        pytest.skip("needs OpenSSH's server")
    with socket.create_server(("127.0.0.2", 0)) as free:
        port = free.getsockname()[1]
    key = tmp_path / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (tmp_path / "known").write_text(f"[127.0.0.2]:{port} {key.with_suffix('.pub').read_text()}")
    (tmp_path / "ssh").write_text(
        f'#!/bin/sh\nexec {shutil.which("ssh")} -o UserKnownHostsFile={tmp_path}/known "$@"\n'
    )
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    options = [f"ListenAddress=127.0.0.2:{port}", f"AuthorizedKeysFile={key}.pub", "StrictModes=no", "PidFile=none"]
    if Path.home() == Path("/root"):
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen([sshd, "-D", "-f", "/dev/null", "-h", key, *(f"-o{each}" for each in options)]) as server:
        time.sleep(1)
        yield {
            "hosts": ["localhost:1", "127.0.0.2:1"],
            "ssh_port": port,
            "ssh_identity_file": str(key),
            "network_interface": "lo",
        }
        server.terminate()


@pytest.mark.slow
@pytest.mark.full
def test_a_rank_over_ssh_gets_its_credentials_and_learns_the_same(tmp_path, bucket, second_host):
    local = examples(locate(tmp_path))
    alone, spread = job_for(local), job_for(examples(bucket), placement={"*": "rows"}, **second_host)
    trained_here(alone)

    assert train(spread).rows_by_rank == [506, 505]
    np.testing.assert_allclose(logits(spread, local), logits(alone, local), atol=1e-4)
    with pytest.raises(TransientError, match=r"Cannot start on 127\.0\.0\.2: .*Permission denied"):
        try_ranks(TrainConfig(**second_host | {"ssh_identity_file": None}))


@pytest.mark.slow
@pytest.mark.full
def test_auto_asks_another_host_for_its_gpus(tmp_path, second_host, monkeypatch):
    config = TrainConfig(**second_host | {"hosts": ["127.0.0.2:8"]})
    with pytest.raises(TransientError, match=r"Cannot start on 127\.0\.0\.2: .*Permission denied"):
        ranks_by_host(config.model_copy(update={"ssh_identity_file": None}))
    with_gpus(3, tmp_path, monkeypatch)

    assert ranks_by_host(config) == {"127.0.0.2": 3}
