"""A workload in NumPy, PyTorch and ONNX Runtime, each at its best."""

import functools
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch
from eager import NUMPY, TORCH, staged
from onnx import helper, numpy_helper

from tunewright.tuner.tasks.workload import parse

ONNX_OPSET = 21
ONNX_IR_VERSION = 10
ERRORS_ONLY = 3  # a severity of ONNX Runtime's log
CONVOLUTIONS = [
    "nn.conv2d_nchw",
    "nn.depthwise_conv2d_nchw",
    "nn.conv3d_ncdhw",
    "nn.conv3d_transpose_ncdhw",
]


class OnnxValue(NamedTuple):
    name: str
    shape: tuple | None = None  # only a leaf's is known


class OnnxGraph:
    """Const inputs are initializers, so that they are packed once."""

    def __init__(self):
        self.nodes = []
        self.initializers = []
        self.inputs = []
        self.feeds = {}

    def leaf(self, array, const):
        name = f"leaf{len(self.initializers) + len(self.inputs)}"
        if const:
            self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        else:
            self.feeds[name] = array
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            self.inputs.append(helper.make_tensor_value_info(name, dtype, array.shape))
        return OnnxValue(name, np.shape(array))

    def node(self, kind, *values, results=1, **attributes):
        names = [f"value{len(self.nodes)}_{n}" for n in range(results)]
        inputs = [value.name for value in values]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return OnnxValue(names[0]) if results == 1 else [OnnxValue(name) for name in names]

    def conv(self, data, weight, stride=1, padding=0, dilation=1, strides=None, **_):
        rank = len(weight.shape) - 2
        geometry = {
            "strides": [strides or stride] * rank,
            "pads": [padding] * 2 * rank,
            "dilations": [dilation] * rank,
        }
        if strides:  # only the transposed convolution has this name for them
            return self.node("ConvTranspose", data, weight, **geometry)
        return self.node("Conv", data, weight, group=data.shape[1] // weight.shape[1], **geometry)

    def dense(self, data, weight, out_dtype, **_):
        if out_dtype:
            return self.node("MatMulInteger", data, self.node("Transpose", weight))
        return self.node("Gemm", data, weight, transB=1)

    def scale_shift(self, x, scale, shift):
        """As a batch normalisation, it is one pass, and is folded into a convolution before it."""
        zeros = self.leaf(np.zeros(scale.shape, "f"), const=True)
        ones = self.leaf(np.ones(scale.shape, "f"), const=True)
        return self.node("BatchNormalization", x, scale, shift, zeros, ones, epsilon=0.0)

    def topk(self, data, k, largest=1, **_):
        return self.node("TopK", data, self.leaf([k], const=True), results=2, largest=largest)

    def argsort(self, data, **_):
        _, indices = self.topk(data, data.shape[-1], largest=0)
        return indices

    @property
    def operators(self):
        node = self.node
        return {
            **dict.fromkeys(CONVOLUTIONS, self.conv),
            "nn.dense": self.dense,
            "nn.batch_matmul": lambda x, y: node("MatMul", x, node("Transpose", y, perm=[0, 2, 1])),
            "nn.relu": lambda x: node("Relu", x),
            "nn.scale_shift_nchw": self.scale_shift,
            "multiply": lambda lhs, rhs: node("Mul", lhs, rhs),
            "tanh": lambda x: node("Tanh", x),
            "sigmoid": lambda x: node("Sigmoid", x),
            "nn.softmax": lambda x, axis: node("Softmax", x, axis=axis),
            "nn.log_softmax": lambda x, axis: node("LogSoftmax", x, axis=axis),
            "sum": lambda data, axis, keepdims: node(
                "ReduceSum", data, self.leaf([axis], const=True), keepdims=0
            ),
            "argmax": lambda data, axis, keepdims: node("ArgMax", data, axis=axis, keepdims=0),
            "transpose": lambda a, axes: node("Transpose", a),
            "floor_mod": lambda lhs, rhs: node("Mod", lhs, rhs),
            "topk": self.topk,
            "argsort": self.argsort,
        }

    def session(self, result, threads):
        results = [result] if isinstance(result, OnnxValue) else result
        outputs = [helper.make_empty_tensor_value_info(value.name) for value in results]
        graph = helper.make_graph(self.nodes, "workload", self.inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid("", ONNX_OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=ONNX_IR_VERSION)
        session = onnx_session(model.SerializeToString(), threads)
        return functools.partial(session.run, None, self.feeds)


def onnx_session(model, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = ERRORS_ONLY
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def peers(workload, arrays, threads):
    """By name, a function that runs the workload on these arrays, for each peer that has it."""
    call = parse(workload)
    leaves = {tensor.buffer: array for (_, tensor), array in zip(call.tensors(), arrays)}
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    found = {}
    if NUMPY.keys() >= set(call.names()):
        found["NumPy"] = staged(call, NUMPY, leaves)
    tensors = {buffer: torch.from_numpy(array) for buffer, array in leaves.items()}
    found["PyTorch"] = staged(call, TORCH, tensors)
    graph = OnnxGraph()
    values = {buffer: graph.leaf(array, buffer.const) for buffer, array in leaves.items()}
    found["ONNX Runtime"] = graph.session(staged(call, graph.operators, values)(), threads)
    return found
