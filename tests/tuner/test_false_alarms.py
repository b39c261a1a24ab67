"""Right kernels pass the check, whatever the inputs, and their intervals say something."""

import numpy as np
import pytest

import tunewright as tw
from support.checking import run
from tunewright.tuner.measuring.inputs import harsh_inputs, random_inputs
from tunewright.tuner.measuring.reference import Reference

DENSE = "nn.dense({0}[18,70], {0}[33,70])"
AFTER_A_SUM = [
    "{}", "nn.relu({})", "abs({})", "floor({})", "sin({})", "tanh({})", "exp({})", "log({})",
    "divide(1, {})", "power(abs({}), 1.5)", "floor_mod({}, 3)", "sign({})", "equal({}, 0)",
    "cast({}, 'int8')", "clip(cast({}, 'int32'), 0, 6)", "sum(greater({}, 0), axis=1)",
    "nn.softmax({})", "nn.log_softmax({})", "max({}, axis=0)", "argmax({}, axis=1)",
    "argmin(nn.relu({}), axis=1)", "prod({}, axis=0)", "sort({})", "argsort({}, axis=0)",
    "topk(nn.softmax({}), k=5)", "take(f32[33], argmax({}, axis=1))",
]  # fmt: skip
WORKLOADS = [
    *(form.format(DENSE.format(dtype)) for form in AFTER_A_SUM for dtype in ("f16", "f32")),
    f"nn.softmax({DENSE.format('f64')})",
    f"nn.dense(nn.relu({DENSE.format('f32')}), f32[9,33])",
    "nn.layer_norm(f32[20,300], f32[300], f32[300])",
    "sum(f32[3,100000], axis=1)",
    "prod(f64[40,9], axis=1)",
    "nn.conv2d_nchw(f32[1,24,13,15], f32[20,24,3,3], padding=1)",
    "nn.conv2d_nchw(f16[2,8,13,15], f16[20,8,3,3])",
    "nn.conv3d_ncdhw(f64[1,9,4,9,8], f64[5,9,3,3,3], padding=1)",
    "nn.conv3d_transpose_ncdhw(f32[1,3,3,4,5], f32[3,2,1,4,2], strides=[2,3,2])",
    "nn.pool(f32[1,3,9,9], 3, 2, 1, 'avg')",
    "nn.dense(i8[9,70], i8[7,70], out_dtype='int32')",
    "power(f32[999], f32[999])",
    "multiply(erf(f16[999]), sigmoid(f16[999]))",
    "floor_divide(u64[999], u64[999])",
    "sparse.csrmm(sparse.CSR(f32[50], i32[50], i32[10], [9,7]), exp(f32[7,3]))",
    "sparse.csrmv(sparse.CSR(f16[50], i32[50], i32[10], [9,7]), f16[7])",
]


@pytest.mark.parametrize("workload", WORKLOADS)
def test_right_kernels_pass(workload):
    task = tw.Task.parse(workload)
    generator = np.random.default_rng(0)
    configs = [task.space().default, task.space().sample(generator)]
    if "algorithm" in configs[0] and "conv" in workload:
        configs += [task.space().nearest({"algorithm": f"winograd{n}"}) for n in (2, 3, 4)]
    kernels = [tw.build(task, config=config) for config in configs]
    for draw in (None, 0, 1, 2, 3):
        inputs = random_inputs(task.graph) if draw is None else harsh_inputs(task.graph, 0, draw)
        reference = Reference(task.graph, inputs, is_mild=False)
        for kernel in kernels:
            assert reference.fault(run(kernel, inputs)) == "", (draw, kernel.config)
        if draw is None:
            outputs = [np.array(output) for output in reference.outputs]
            reference.poison(outputs)
            assert reference.fault(outputs)
