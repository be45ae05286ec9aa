"""How many ranks there are, what they run on, and what is said of it."""

import json
import os
import subprocess
import sys

import pytest

from daybreak.cli.doctor import _ranks
from daybreak.config.airflow import TaskConfig
from daybreak.config.training import TrainConfig
from daybreak.cores import cores
from daybreak.distributed.hardware import Device, hardware_of, has_gpu
from daybreak.distributed.hosts import ranks_by_host
from daybreak.errors import PermanentError
from daybreak.record import fingerprint
from daybreak.run.stages import run_day
from daybreak.spark import InlineCluster
from daybreak.storage.uris import locate
from tests.distributed.logical_gpus import with_a_driver, with_gpus
from tests.runs import QUICK, Project, day

CPU, GPU = Device(host="localhost"), Device(host="a", gpu="GPU 0 (A100)", has_nccl=True)
NO_NCCL = Device(host="b", gpu="GPU 0 (A100)")


@pytest.mark.parametrize(
    ("settings", "gpus", "expected"),
    [
        ({}, {"localhost": 0}, {"localhost": 1}),
        ({}, {"localhost": 1}, {"localhost": 1}),
        ({}, {"localhost": 8}, {"localhost": 8}),
        ({"hosts": ["a:8", "b:2"]}, {"a": 4, "b": 4}, {"a": 4, "b": 2}),
        ({"hosts": ["a:8", "b:8", "a:2"]}, {"a": 0, "b": 0}, {"a": 1, "b": 1}),
        ({"hosts": ["a:8", "b:8", "c:8"], "lanes": 12}, {"a": 8, "b": 8}, {"a": 8, "b": 4}),
        ({"workers": 3}, {}, {"localhost": 3}),
    ],
)
def test_auto_is_a_rank_for_each_gpu_or_for_each_host_without_any(monkeypatch, settings, gpus, expected):
    monkeypatch.setattr("daybreak.distributed.hosts.usable_gpus", lambda host, _: gpus[host])

    assert ranks_by_host(TrainConfig(**settings)) == expected


@pytest.mark.parametrize("workers", [0, 1.5, "many", None])
def test_workers_are_auto_or_a_count(workers):
    with pytest.raises(ValueError, match=r"1 validation error(?s:.*)give auto, or a whole number"):
        TrainConfig(workers=workers)


def test_the_default_number_of_workers_is_no_part_of_a_stored_run(tmp_path):
    project = Project(tmp_path, days=1, model=QUICK, train={})
    first = project.run(1, "train.workers=2")
    before = project.snapshot()

    assert project.run(1) == first
    assert project.snapshot() == before
    assert fingerprint(TrainConfig().at_speed_of(TrainConfig(workers=1))) == fingerprint({"workers": 1})


@pytest.mark.parametrize("hosts", ["train.hosts=[127.0.0.2:4]", "train.hostfile=only-in-the-training-pod"])
def test_the_other_stages_do_without_the_hosts_of_training(project, monkeypatch, hosts):
    monkeypatch.setattr("daybreak.distributed.hosts.usable_gpus", lambda host, _: {"localhost": 3}[host])
    config = project.config("train.workers=auto", hosts)

    assert len(run_day(config, InlineCluster(), day(2), "shard").rows_by_rank) == 3
    assert run_day(config, InlineCluster(), day(2), "validate").version == project.second


@pytest.mark.parametrize(
    ("devices", "setting", "expected"),
    [
        ([CPU], "auto", "Devices: CPU. Collectives: none."),
        ([CPU.model_copy(update={"has_nccl": True})] * 2, "cpu", "Devices: CPU for 2 ranks. Collectives: gloo."),
        ([NO_NCCL], "gpu", "Devices: GPU 0 (A100) on b. Collectives: none."),
        (
            [GPU, GPU.model_copy(update={"host": "b"})],
            "gpu",
            "Devices: GPU 0 (A100) on a, GPU 0 (A100) on b. Collectives: nccl.",
        ),
    ],
)
def test_sound_hardware_is_described_without_a_warning(devices, setting, expected):
    hardware = hardware_of(devices, setting)

    assert (str(hardware), hardware.warnings) == (expected, ())


def test_auto_warns_of_gpus_without_nccl():
    hardware = hardware_of([NO_NCCL] * 2, "auto")

    assert hardware.collectives == "gloo"
    assert "Horovod on b was built without NCCL" in hardware.warnings[0]


@pytest.mark.parametrize(
    ("devices", "setting", "message"),
    [
        ([NO_NCCL] * 2, "gpu", "Horovod on b was built without NCCL.*setup --gpu"),
        ([GPU, NO_NCCL], "auto", "Horovod on b was built without NCCL"),
        ([GPU, CPU], "auto", "GPUs on a, and none on this host"),
    ],
)
def test_hardware_that_will_not_do_is_refused(devices, setting, message):
    with pytest.raises(PermanentError, match=message):
        hardware_of(devices, setting)


def test_a_pod_may_ask_for_a_plain_number_of_gpus():
    def pod(gpus):
        container = {"ports": [{"containerPort": 80}], "resources": {"limits": {"nvidia.com/gpu": gpus}}}
        return {"pod_override": {"spec": {"containers": [container]}}}

    assert TaskConfig(executor_config=pod(4)).executor_config == pod("4")


@pytest.mark.parametrize("hiding", ["", "-1", "NoDevFiles"])
def test_a_gpu_that_the_user_hides_is_not_missed(tmp_path, monkeypatch, hiding):
    with_a_driver(tmp_path, monkeypatch)
    assert has_gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hiding)
    assert not has_gpu()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert has_gpu()


def test_gpus_are_counted_again_when_a_program_picks_others(tmp_path, monkeypatch):
    (python := tmp_path / "python").write_text('#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES" | tr , " " | wc -w\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    with_a_driver(tmp_path, monkeypatch)
    for visible, count in (("0,1,2", 3), ("0,1", 2)):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert ranks_by_host(TrainConfig()) == {"localhost": count}


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_cores_follow_a_containers_limit(tmp_path, monkeypatch, files, limit):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in files.items():
        (locate(tmp_path) / name).write(text.encode())

    assert cores(tmp_path) == limit


@pytest.mark.slow
@pytest.mark.full
def test_a_gpu_that_tensorflow_cannot_use_is_warned_of_in_the_log_the_json_and_the_report(tmp_path, monkeypatch, capfd):
    with_a_driver(tmp_path, monkeypatch)
    project = Project(tmp_path, days=1, train={"epochs": 1})
    result = run_day(project.config(), InlineCluster(), day(1))
    (warning,), log, page = result.hardware.warnings, capfd.readouterr().err, locate(result.report).read().decode()

    assert (result.hardware.devices, result.hardware.collectives) == (("CPU",), "none")
    assert warning in result.notes
    for text in (warning, log, page):
        assert "this host has a GPU that TensorFlow cannot use" in text
    assert "Devices: CPU. Collectives: none." in log
    assert "Devices: CPU. Collectives: none." in page


@pytest.mark.slow
@pytest.mark.full
def test_doctor_passes_on_a_host_with_one_gpu(tmp_path, monkeypatch):
    with_gpus(1, tmp_path, monkeypatch)
    count, hardware = _ranks(None)

    assert (count, hardware.devices, hardware.warnings) == (1, ("GPU 0 (Stand-in)",), ())


SCORING = """
import json, os, sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

visible = ["GPU"]
def set_visible_devices(chosen, kind):
    visible[:] = chosen
def exec_module(module):
    threading = SimpleNamespace(set_intra_op_parallelism_threads=int)
    module.config = SimpleNamespace(set_visible_devices=set_visible_devices, threading=threading)
loader = SimpleNamespace(create_module=lambda spec: None, exec_module=exec_module)
find = lambda name, *_: ModuleSpec(name, loader) if name == "tensorflow" else None
sys.meta_path.insert(0, SimpleNamespace(find_spec=find))
{before}
from daybreak.imports import import_tensorflow
import_tensorflow()
print(json.dumps([visible, os.environ["TF_FORCE_GPU_ALLOW_GROWTH"]]))
"""


@pytest.mark.parametrize(
    ("before", "visible"),
    [
        ("import daybreak.consumer, daybreak.run.stages", []),
        ("os.environ['DAYBREAK_SCORE_ON_GPU'] = '1'", ["GPU"]),
        ("import tensorflow", ["GPU"]),
    ],
)
def test_scoring_sees_no_gpu_unless_asked_and_never_takes_all_of_one(before, visible):
    printed = subprocess.check_output([sys.executable, "-c", SCORING.format(before=before)])

    assert json.loads(printed) == [visible, "true"]
