"""A draft takes the steps of a schedule, and the built-in templates take no others."""

import numpy as np
import pytest

import tunewright as tw
from tunewright.compiler.schedule.remembering import remembered

DENSE = "nn.dense(f32[10,24], const(f32[20,24]))"


def plain(workload=DENSE):
    return tw.Task.parse(workload).schedule()


def test_a_draft_takes_the_steps_of_a_schedule():
    start = plain()
    draft = start.draft()
    dense = draft["dense"]
    copy = dense.cache_read("weight", ["j", "k", ("j", 8)])
    panels, lanes = dense.split("j", 8)
    bands, rows = dense.split("i", 4)
    dense.outermost(panels)
    dense.innermost(rows, lanes)
    dense.unroll("k", rows)
    dense.vectorize(lanes)
    dense.cache_write(bands)
    dense.prefetch("data", bands)
    dense.parallel(panels, 2)
    copy.fuse("j", "k")
    copy.compute_at(dense.name, panels)

    s = start.cache_read("dense", "weight", ["j", "k", ("j", 8)])
    s = s.split("dense", "j", 8).split("dense", "i", 4)
    s = s.reorder("dense", "j_0", "i_0", "i_1", "j_1", "k")
    s = s.reorder("dense", "j_0", "i_0", "k", "i_1", "j_1")
    s = s.unroll("dense", "k").unroll("dense", "i_1").vectorize("dense", "j_1")
    s = s.cache_write("dense", "i_0").prefetch("dense", "data", "i_0").parallel("dense", "j_0", 2)
    s = s.fuse("weight_packed", "j", "k").compute_at("weight_packed", "dense", "j_0")
    assert draft.schedule.steps == s.steps
    assert [dense.extents[loop] for loop in dense.loops] == [3, 3, 24, 4, 8]
    assert start.steps == ()


def test_what_would_change_nothing_is_no_step():
    draft = plain().draft()
    dense = draft["dense"]
    assert dense.fuse("i") == "i"
    dense.innermost("j", "k")
    dense.outermost("i")
    dense.parallel("i", threads=1)
    assert draft.schedule.steps == ()


def test_new_stages_are_returned_and_inlined_ones_go():
    draft = plain("negative(argmax(f32[4,64], axis=1))").draft()
    argmax = draft["argmax"]
    _, lanes = argmax.split("k1", 8)
    partials = [partial.name for partial in argmax.rfactor(lanes)]
    assert partials == ["argmax_partial", "argmax_partial_index"]
    argmax.inline()
    assert list(draft.schedule.stages) == [*partials, "negative"]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda dense: dense.innermost("x"), "unknown loop 'x'"),
        (lambda dense: dense.outermost("i", "i"), "named twice"),
        (lambda dense: dense.fuse("x"), "unknown loop 'x'"),
        (lambda dense: dense.parallel("x", 1), "unknown loop 'x'"),
        (lambda dense: dense.parallel("j", 0), "from 1 to 1024"),
        (lambda dense: dense.parallel("j"), "two parallel loops"),
        (lambda dense: dense.bind("j", "threadIdx.w"), "unknown index"),
        (lambda dense: dense.compute_at("dense", "i"), "is an output"),
        (lambda dense: dense.draft["dnese"].unroll("i"), "did you mean 'dense'"),
    ],
)
def test_an_illegal_step_is_refused_at_once_and_leaves_the_draft_alone(step, message):
    before = plain().parallel("dense", "i")
    draft = before.draft()
    with pytest.raises(tw.ScheduleError, match=message):
        step(draft["dense"])
    assert draft.schedule is before


def test_remembered_steps_are_taken_once_and_only_on_plain_loops():
    sizes = []

    @remembered
    def split_rows(stage, size):
        sizes.append(size)
        return stage.split("i", size)

    start = plain()
    for size in (5, 5, 2):
        draft = start.draft()
        assert split_rows(draft["dense"], size) == ("i_0", "i_1")
        expected = start.split("dense", "i", size)
        assert draft.schedule.steps == expected.steps
        assert draft.schedule.stages == expected.stages
    assert sizes == [5, 2]
    with pytest.raises(tw.ScheduleError, match="dense has changed"):
        split_rows(draft["dense"], 2)


@pytest.mark.parametrize("device", ["cpu:avx2,threads=4", "cuda:sm_80"])
@pytest.mark.parametrize(
    "workload",
    [
        DENSE,
        "nn.conv2d_nchw(f32[1,16,9,9], const(f32[20,16,3,3]), padding=1)",
        "nn.pool(f32[1,3,9,40], 3, 1, 1)",
        "nn.softmax(f32[30,333])",
        "argmax(f32[3,9000], axis=1)",
        "transpose(f32[40,50])",
    ],
)
def test_a_built_in_template_takes_steps_that_a_user_could(workload, device):
    task = tw.Task.parse(workload)
    generator = np.random.default_rng(0)

    def loops(schedule):
        return {name: (stage.loops, stage.site) for name, stage in schedule.stages.items()}

    for _ in range(10):
        schedule = task.schedule(task.space(device).sample(generator), device)
        assert schedule.steps
        assert loops(tw.Schedule(schedule.graph).replay(schedule.steps)) == loops(schedule)
