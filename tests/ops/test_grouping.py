"""What is fused, for a task and for a model."""

import numpy as np
import pytest

import tunewright as tw
from support.arrays import random_array
from support.checking import check
from support.records import record, write
from tunewright import ops
from tunewright.compiler.ir.dtypes import F32
from tunewright.models.calls import call
from tunewright.models.network import Network, Node
from tunewright.models.partition import partition
from tunewright.ops.templates.grouping import grouped
from tunewright.ops.templates.grouping.inlining import Fusion

DENSE = "nn.dense(f32[16,32], f32[24,32])"


def stages_by_nest(task, fusion=Fusion.BALANCED):
    groups = grouped(task.graph, fusion).groups
    return [len(group.chain.members) if group.chain else 1 for group in groups]


@pytest.mark.parametrize(
    ("workload", "expected"),
    [
        ("exp(add(transpose(f32[8,9]), f32[8]))", [1]),
        (f"nn.relu(add({DENSE}, f32[24]))", [1]),
        (f"add({DENSE}, {DENSE})", [1, 1]),
        ("nn.dense(transpose(f32[32,16]), f32[24,32])", [1]),
        ("nn.dense(exp(f32[16,32]), f32[24,32])", [1, 1]),
        ("nn.softmax(f32[16,32])", [4]),
        (f"nn.softmax({DENSE})", [1, 4]),
        ("exp(sort(exp(f32[16,32])))", [1, 1, 1]),
    ],
)
def test_what_shares_a_nest(workload, expected):
    assert stages_by_nest(tw.Task.parse(workload)) == expected


def smoothed(x):
    cheap = x * 2
    pairs = tw.compute((30, 39), lambda i, j: cheap[i, j] + cheap[i, j + 1], "pairs")
    dear = ops.exp(pairs)
    return tw.compute((29, 39), lambda i, j: dear[i, j] + dear[i + 1, j])


def test_a_real_choice_is_a_knob(target):
    task = tw.Task(smoothed, tw.placeholder((30, 40)))
    assert task.space(target).knobs()[0].options == ["balanced", "store", "recompute"]
    counts = {fusion: sum(stages_by_nest(task, fusion)) for fusion in Fusion}
    assert counts == {"store": 3, "balanced": 2, "recompute": 1}
    x = random_array((30, 40))
    dear = np.exp(x[:, :-1] * 2 + x[:, 1:] * 2)
    for fusion in Fusion:
        check(target, dear[:-1] + dear[1:], smoothed, x, rounds=True, fixed={"fusion": fusion})


def test_with_no_choice_there_is_no_knob():
    assert "fusion" not in tw.Task.parse(f"nn.relu({DENSE})").space().default


def test_the_space_holds_every_grouping_once():
    space = tw.Task(smoothed, tw.placeholder((30, 40))).space("cpu:avx2,threads=1")
    configs = list(space)
    assert len({str(config) for config in configs}) == len(configs) == space.size
    assert {config["fusion"] for config in configs} == set(Fusion)


def test_a_logged_grouping_is_applied(log):
    task = tw.Task(smoothed, tw.placeholder((30, 40)))
    with tw.apply_best(write(log, record(1e-6, task, knobs={"fusion": "recompute"}))):
        kernel = tw.build(task)
    assert (kernel.origin, kernel.config["fusion"]) == ("tuned", "recompute")
    assert kernel.binary.scratch_bytes == 0


def test_a_model_is_cut_where_the_grouper_stores_a_tensor():
    x = Node((1, 4, 9, 9), F32)
    padded = call("pad", call("negative", x), (0, 0, 1, 1), (0, 0, 1, 1))
    layer = call("nn.conv2d_nchw", call("flip", padded, 1), np.ones((4, 4, 3, 3), "f"))
    y = call("nn.softmax", call("nn.scale_shift_nchw", layer, np.ones(4, "f"), np.ones(4, "f")))
    calls = list(partition(Network({"x": x}, [("y", y)])))
    names = [[part.rpartition(" ")[2] for part in str(c.task).split("(")[:2]] for c in calls]
    assert names == [
        ["flip", "pad"],
        ["nn.scale_shift_nchw", "nn.conv2d_nchw"],
        ["nn.softmax", "f32[1,4,9,9])"],
    ]
