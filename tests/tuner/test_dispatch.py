import asyncio
import threading

import msgspec
import pytest

import tunewright as tw
from support.records import DENSE, record, write
from tunewright.compiler.targets import as_target
from tunewright.tuner import dispatch
from tunewright.tuner.logs.best import Standings

HERE = as_target("cpu").device


def chosen(workload=DENSE):
    kernel = tw.build(workload)
    return kernel.origin, kernel.config["unroll"]


@pytest.fixture
def logs(tmp_path):
    return {
        n: write(tmp_path / f"{n}.jsonl", record(1e-6 * n, knobs={"unroll": n})) for n in (1, 4)
    }


def test_the_best_of_several_logs_is_applied(logs):
    with tw.apply_best(logs[4], logs[1]):
        assert chosen() == ("tuned", 1)
        assert "1.jsonl" in tw.build(DENSE).explain()
    assert tw.build(DENSE).origin != "tuned"


def test_blocks_nest(logs, log):
    other = write(log, record(1e-6, "exp(f32[99])"))
    with tw.apply_best(logs[1]):
        with tw.apply_best(logs[4]):
            assert chosen() == ("tuned", 4)
        with tw.apply_best(other):
            assert chosen() == ("tuned", 1)
        with tw.apply_best(other, strict=True):
            assert chosen() == ("default", 2)
        assert chosen() == ("tuned", 1)


def test_threads_and_async_tasks_each_have_their_own(logs):
    seen, barrier = {}, threading.Barrier(2)

    def in_thread(n):
        with tw.apply_best(logs[n]):
            barrier.wait()
            seen[n] = chosen()
            barrier.wait()

    async def in_task(n):
        with tw.apply_best(logs[n]):
            await asyncio.sleep(0)
            return chosen()

    async def both():
        return await asyncio.gather(in_task(1), in_task(4))

    threads = [threading.Thread(target=in_thread, args=[n]) for n in logs]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert [seen[1], seen[4]] == asyncio.run(both()) == [("tuned", 1), ("tuned", 4)]


@pytest.mark.parametrize(
    "difference", [{"model": "another"}, {"threads": 77}, {"isa": "another"}, {"kind": "cuda"}]
)
def test_another_devices_record_is_never_tuned(log, difference):
    write(
        log, record(1e-6, knobs={"unroll": 1}, target=msgspec.structs.replace(HERE, **difference))
    )
    with tw.apply_best(log):
        assert tw.build(DENSE).origin != "tuned"
    with tw.apply_best(log, strict=True):
        assert chosen() == ("default", 2)


def test_another_shapes_record_is_adapted(log, monkeypatch):
    monkeypatch.setattr(dispatch, "_shipped", lambda: dispatch.Shelf("nothing", Standings()))
    near, far = (
        f"nn.conv2d_nchw(f32[1,64,{n},{n}], const(f32[64,64,3,3]), padding=1)" for n in (48, 40)
    )
    with tw.apply_best(write(log, record(1e-4, near, knobs={"algorithm": "winograd4"}))):
        kernel = tw.build(far)
        assert (kernel.origin, kernel.config["algorithm"]) == ("nearest", "winograd4")
        assert near in kernel.explain()
        assert "none is like it" in tw.build("exp(f32[99])").explain()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"task": "0" * 32}, "definition has changed"),
        ({"config": {"unroll": 1, "tile_rows": 99, "gone": 3}}, "knobs have changed"),
    ],
)
def test_an_outdated_record_is_adapted_and_says_so(log, change, reason):
    write(log, record(1e-6, knobs={"unroll": 1}, **change))
    with tw.apply_best(log):
        assert chosen() == ("nearest", 1)
        assert reason in tw.build(DENSE).explain()
    with tw.apply_best(log, strict=True):
        assert chosen() == ("default", 2)
        assert reason in tw.build(DENSE).explain()


def test_a_missing_log_is_an_error(log):
    with (
        pytest.raises(FileNotFoundError, match=r"trials\.jsonl does not exist"),
        tw.apply_best(log),
    ):
        pass
