"""Any schedule that is accepted gives the unscheduled result, and touches no memory outside."""

import contextlib
import functools

import numpy as np
import pytest
from hypothesis import Phase, given, settings, strategies as st

import tunewright as tw
from support.arrays import random_array
from support.checking import EXTRA_SAMPLES, assert_same, run
from tunewright.tuner.measuring.reference import evaluate

# Whole numbers, so that a float sum is exact in any order.
WORKLOADS = [
    "nn.relu(nn.dense(f32[7,13], const(f32[11,13]), f32[11]))",
    "nn.conv2d_nchw(i32[1,3,7,9], i32[4,3,3,2], stride=[1,2], padding=1)",
    "nn.pool(pad(abs(f32[1,2,6,7]), [0,0,1,2], [0,0,0,1]), 3, 2)",
    "argmax(floor_mod(transpose(i16[9,5,6]), 7), axis=[0,2])",
    "subtract(f32[10,1], max(multiply(f32[10,21], f32[21]), axis=1, keepdims=True))",
    "sum(concatenate([flip(negative(f64[5,9]), 1), reshape(identity(f64[15]), [5,3])], 1), axis=0)",
    "take(repeat(identity(i64[6,5]), 3, 1), i8[7], 1)",
    "topk(identity(f32[5,3,9]), 4, 2)",
]


@functools.cache
def case(workload):
    task = tw.Task.parse(workload)
    inputs = [
        random_array(p.shape, "int8", n).astype(p.dtype)
        for n, p in enumerate(task.signature.inputs)
    ]
    return task, inputs, evaluate(task.graph, inputs)


def random_step(schedule, draw):
    names = list(schedule.stages)
    stage = draw(st.sampled_from(names))
    loops = schedule.loops(stage)
    sizes = st.sampled_from([1, 2, 3, 4, 5, 8, 16])
    step = draw(st.sampled_from(STEPS))
    if step == "inline" or not loops:
        return schedule.inline(stage)
    loop = draw(st.sampled_from(loops))
    match step:
        case "split":
            return schedule.split(stage, loop, *draw(st.lists(sizes, min_size=1, max_size=2)))
        case "fuse":
            return schedule.fuse(stage, *loops[loops.index(loop) :][:2])
        case "reorder":
            return schedule.reorder(stage, *draw(st.permutations(loops)))
        case "vectorize":
            return schedule.reorder(stage, *(x for x in loops if x != loop), loop).vectorize(
                stage, loop
            )
        case "compute_at":
            for producer in reversed(
                names[max(names.index(stage) - draw(st.integers(1, 3)), 0) : names.index(stage)]
            ):
                schedule = schedule.compute_at(producer, stage, loop)
            return schedule
        case "prefetch":
            reads = sorted(buffer.name for buffer in schedule.stage(stage).definition.reads)
            return schedule.prefetch(stage, draw(st.sampled_from(reads or [""])), loop)
        case "cache_read":
            reads = sorted(
                schedule.stage(stage).definition.loads, key=lambda load: load.buffer.name
            ) or [None]
            if load := draw(st.sampled_from(reads)):
                axes = draw(st.permutations(sorted(var.name for var in load.variables)))
                return schedule.cache_read(
                    stage, load.buffer.name, [*axes, *((x, draw(sizes)) for x in axes[:1])]
                )
            return schedule
    return getattr(schedule, step)(stage, loop)


STEPS = """split split split fuse reorder reorder unroll vectorize vectorize parallel
cache_write cache_read rfactor prefetch inline compute_at compute_at""".split()  # noqa: SIM905


@pytest.mark.parametrize("workload", WORKLOADS)
@settings(
    max_examples=50 * (1 + 4 * EXTRA_SAMPLES), phases=[Phase.generate]
)  # shrinking takes minutes
@given(st.data())
def test_a_random_schedule_changes_nothing(workload, data):
    task, inputs, expected = case(workload)
    schedule = task.schedule()
    for _ in range(data.draw(st.integers(4, 16))):
        with contextlib.suppress(tw.ScheduleError):
            schedule = random_step(schedule, data.draw)
    try:
        kernel = tw.build(schedule)
    except tw.ScheduleError as error:
        assert "the limit is" in str(error)
        return
    for at_end in (True, False):
        for actual, wanted in zip(run(kernel, inputs, at_end), expected):
            try:
                assert_same(actual + 0, np.asarray(wanted + 0))
            except AssertionError as error:
                error.add_note(str(schedule))
                raise
