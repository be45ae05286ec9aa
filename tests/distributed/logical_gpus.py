"""Stand-ins for GPUs, with which the code that runs on one can run anywhere.

TensorFlow is made to list GPUs, and a rank's turns out to be a second logical device of the CPU.
"""

from pathlib import Path

STAND_IN = "/device:CPU:1"
SITECUSTOMIZE = """
import os, sys
if "HOROVOD_RANK" in os.environ or sys.orig_argv[-1] == "daybreak.distributed.hosts":
    from tests.distributed.logical_gpus import install
    install({count})
"""


def with_a_driver(folder, monkeypatch):
    """Put on the path an `nvidia-smi` that lists a GPU, which TensorFlow knows nothing of."""
    (folder / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Stand-in (UUID: GPU-0)'\n")
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-stand-in")  # so CUDA finds none of the real ones


def with_gpus(count, folder, monkeypatch):
    """Give so many to the ranks that are started from now on."""
    with_a_driver(folder, monkeypatch)
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE.format(count=count))
    monkeypatch.setenv("PYTHONPATH", ":".join([str(folder), str(Path(__file__).parents[2])]))


def install(count):
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    gpus = [tf.config.PhysicalDevice(f"/physical_device:GPU:{number}", "GPU") for number in range(count)]
    visible = list(gpus)

    def set_visible(chosen, _kind):
        visible[:] = chosen
        if chosen:
            _insist_on_the_stand_in()
            tf.device(STAND_IN).__enter__()  # TensorFlow prefers a GPU by itself

    tf.config.list_physical_devices = lambda kind: gpus if kind == "GPU" else [cpu]
    tf.config.get_visible_devices = lambda kind: visible if kind == "GPU" else [cpu]
    tf.config.set_visible_devices = set_visible
    tf.config.experimental.set_memory_growth = lambda *_: None
    tf.config.experimental.get_device_details = lambda _: {"device_name": "Stand-in"}


def _insist_on_the_stand_in():
    """Send batches there, and fail any step whose batch or weights are elsewhere."""
    from daybreak.distributed import devices
    from daybreak.training.step import Stepper

    devices.GPU, step = STAND_IN, Stepper.step

    def checked(stepper, batch, rates):
        places = [batch.ids, batch.dense, *stepper._state.model.weights.values()]
        assert all(each.device.endswith(STAND_IN) for each in places), [each.device for each in places]
        return step(stepper, batch, rates)

    Stepper.step = checked
