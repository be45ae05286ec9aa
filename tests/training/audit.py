"""Work out from TensorFlow's kernel registry what a traced step would do on a GPU. It needs none.

An operation goes to the GPU if a kernel there takes its types. Each kernel says which of its arguments are in host
memory, as most int32 ones are. A tensor that is made in one memory and used in the other is copied, and the GPU waits.
"""

from functools import cache
from typing import NamedTuple

import tensorflow as tf
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

from daybreak.distributed.collectives import Peers

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
BRANCHES = ("If", "StatelessIf")


class Audit(NamedTuple):
    without_kernel: set[str]
    copied: dict[str, int]
    """Bytes between the host and the GPU, by tensor."""


class Echo(Peers):
    """One of eight ranks, whose peers all say what it does.

    Tile stands for Horovod's operations, which a build without NCCL does not register for GPUs. Like theirs, its
    tensors are in the GPU's memory whatever their type, and the counts of an exchange are in the host's.
    """

    size = 8

    def total(self, tensor, name):
        return tf.tile(tensor, [1] * tensor.shape.rank)

    def joined(self, tensor, name):
        return tf.tile(tensor, [self.size] + [1] * (tensor.shape.rank - 1))

    def exchanged(self, tensor, counts, name):
        received = self.total(tensor, name)
        return tf.zeros_like(received) if name.endswith("_ids") else received, tf.identity(counts)


def audit(function, *arguments):
    """Run a `tf.function` once on the CPU, to learn the sizes of the tensors that a GPU would copy."""
    without_kernel = set()

    @tf.function(input_signature=function.input_signature, autograph=False)
    def sizes(*inputs):
        function.python_function(*inputs)
        graph = tf.compat.v1.get_default_graph()
        return {each.name: _bytes(each, graph) for each in list(_copied(graph, without_kernel))}

    return Audit(without_kernel, {name: int(size) for name, size in sizes(*arguments).items()})


def _bytes(tensor, graph):
    """A tensor in a branch is out of reach, so its shape must be known."""
    count = tf.size(tensor, tf.int64) if tensor.graph is graph else tensor.shape.num_elements()
    assert count is not None, f"{tensor.name} is copied in a branch, and may be of any size"
    return count * tensor.dtype.size


def _copied(graph, without_kernel):
    in_host = {op: _in_host(op, without_kernel) for op in graph.get_operations()}
    for op, (inputs, _) in in_host.items():
        for tensor, is_wanted_in_host in zip(op.inputs, inputs, strict=True):
            if tensor.dtype != tf.resource and in_host[tensor.op][1][tensor.value_index] != is_wanted_in_host:
                yield tensor
        for key in ("then_branch", "else_branch") if op.type in BRANCHES else ():
            yield from _copied(graph._get_function(op.get_attr(key).name).graph, without_kernel)


def _in_host(op, without_kernel):
    """Tell for each of an operation's inputs, and each of its outputs, whether it is in host memory."""
    sides = (op.inputs, op.outputs)
    if op.type in CALLS:
        assert op.get_attr("_XlaMustCompile"), f"{op.name} hides operations from the audit"
        return [[False] * len(side) for side in sides]
    if op.type in ("Placeholder", *BRANCHES):  # a function's int32 arguments are on the host, like a branch's condition
        return [[tensor.dtype in (tf.int32, tf.bool) for tensor in side] for side in sides]
    assert not any("func" in each.type for each in op.op_def.attr), f"{op.name} hides operations from the audit"
    if (kernel := _gpu_kernel(op)) is None:
        without_kernel.add(f"{op.type}({', '.join(tensor.dtype.name for tensor in op.inputs)})")
    if kernel is None or "CPU" in op.device:
        return [[True] * len(side) for side in sides]
    return [
        [each.name in kernel.host_memory_arg for each in side for _ in range(_length(op, each))]
        for side in (op.op_def.input_arg, op.op_def.output_arg)
    ]


def _gpu_kernel(op):
    suited = [
        kernel
        for kernel in _kernels(op.type)
        if not kernel.label and all(_allows(each, op.node_def.attr[each.name]) for each in kernel.constraint)
    ]
    return next((each for device in ("GPU", "DEFAULT") for each in suited if each.device_type == device), None)


@cache
def _kernels(name):
    return list(get_registered_kernels_for_op(name).kernel)


def _allows(constraint, value):
    allowed = constraint.allowed_values.list.type
    return not allowed or all(each in allowed for each in ([value.type] if value.type else value.list.type))


def _length(op, argument):
    if argument.number_attr:
        return op.get_attr(argument.number_attr)
    return len(op.get_attr(argument.type_list_attr)) if argument.type_list_attr else 1
