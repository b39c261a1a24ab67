import os
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import psutil
import pytest

import tunewright as tw
from support.commands import PROGRAM, lines_in, wait_until
from support.faults import faulty
from support.records import DENSE
from tunewright.tuner.logs.files import read_log
from tunewright.tuner.logs.record import config_key
from tunewright.tuner.search.tuning import Options, Tuning


@pytest.mark.parametrize("strategy", ["xgboost", "random", "grid"])
def test_tune_log_resume_apply(log, strategy):
    task = tw.Task.parse(DENSE)
    first = tw.tune(task, trials=9, log=log, strategy=strategy)
    second = tw.tune(task, trials=7, log=log, strategy=strategy)
    records = list(read_log(log))
    searched = [record.config for record in records if record.phase == "search"]
    assert (first.trials, second.trials, len(set(map(config_key, searched)))) == (9, 7, 16)
    assert searched[0] == task.space().default
    assert {record.status for record in records} == {"ok"}
    final = [
        record for record in records if record.phase == "final" and record.run == records[-1].run
    ]
    assert {config_key(task.space().default), config_key(first.config)} <= {
        config_key(r.config) for r in final
    }
    assert second.seconds == min(record.seconds for record in final) <= second.default_seconds
    assert all(record.calibration.keys() == {"compute", "memory"} for record in final)
    with tw.apply_best(log):
        kernel = tw.build(task)
    assert (kernel.origin, kernel.config) == ("tuned", second.config)
    assert not psutil.Process().children()


def test_a_small_space_ends_early_and_says_so(log):
    task = tw.Task.parse("exp(f32[64])")
    result = tw.tune(task, seconds=600, log=log)
    assert result.stopped == "every config was tried"
    assert 1 < result.trials <= task.space().size
    assert tw.tune(task, trials=3, log=log, cache="cold").trials == 3
    assert (
        Counter(record.cache for record in read_log(log) if record.phase == "search")["cold"] == 3
    )


def test_configs_that_give_the_same_code_are_timed_once(log):
    def copy(x):
        return x + 1

    tw.template(copy)(lambda schedule, knobs: knobs.choice("idle", [1, 2, 3]) and schedule)
    assert tw.tune(tw.Task(copy, tw.placeholder(8)), trials=3, log=log).trials == 1


@pytest.mark.parametrize("strategy", ["xgboost", "random", "grid"])
def test_locked_knobs_hold_in_every_trial_and_in_the_result(log, strategy):
    fixed = {"vectorize": "depth", "tile_rows": 1, "tile_order": ("rows", "columns")}
    result = tw.tune(DENSE, trials=5, log=log, fixed=fixed, strategy=strategy)
    with tw.apply_best(log):
        configs = [result.config, tw.build(DENSE).config, *(r.config for r in read_log(log))]
    assert result.trials == 5
    assert {(c["vectorize"], c["tile_rows"], c["tile_order"][0]) for c in configs} == {
        ("depth", 1, "rows")
    }


def test_a_locked_run_gives_its_own_best_and_leaves_the_log_a_faster_winner(log):
    workload = "nn.dense(f32[96,256], const(f32[256,256]))"
    free = tw.tune(workload, trials=1, log=log)
    slow = {"tile_rows": 1, "tile_columns": tw.Task.parse(workload).space().knobs()[3].options[0]}
    locked = tw.tune(workload, trials=1, log=log, fixed=slow)
    assert locked.config.items() >= slow.items()
    assert free.config in [record.config for record in list(read_log(log))[-2:]]


def test_when_the_finalists_fail_on_harsh_inputs_the_next_get_their_round(log):
    def clipped(x):
        k = tw.reduce_axis(2000)
        return tw.compute(x.shape, lambda i: tw.max(tw.minimum(x[i], 9 + k % 2 * 0.0), k))

    x = tw.placeholder(4096, "float64")
    quick = tw.Task(lambda x: x + 0, x).schedule()
    tw.template(clipped)(lambda s, knobs: quick if knobs.choice("cheat", [True, False]) else s)
    result = tw.tune(tw.Task(clipped, x), trials=2, log=log, strategy="grid")
    finals = [(r.config["cheat"], r.status) for r in read_log(log) if r.phase == "final"]
    assert (result.config, finals) == ({"cheat": False}, [(True, "wrong"), (False, "ok")])


def test_faulty_candidates_are_logged_and_the_search_goes_on(log):
    task = faulty(["none", "crash", "hang", "wrong", "unwritten", "refused", "vector"])
    result = tw.tune(task, trials=7, log=log, strategy="grid", timeout=2)
    trials = {
        record.config["fault"]: record for record in read_log(log) if record.phase == "search"
    }
    assert {fault: record.status for fault, record in trials.items()} == {
        "none": "ok", "crash": "crashed", "hang": "timeout", "wrong": "wrong", "unwritten": "wrong",
        "refused": "invalid", "vector": "ok",
    }  # fmt: skip
    assert "Segmentation fault" in trials["crash"].detail
    assert "[63] is nan" in trials["unwritten"].detail
    assert result.config["fault"] in ("none", "vector")
    assert result.failures == {"crashed": 1, "timeout": 1, "wrong": 2, "invalid": 1}


def test_no_good_trial_is_an_error(log):
    with pytest.raises(tw.TuningError, match=r"no trial .* the first was wrong"):
        tw.tune(faulty(["wrong", "unwritten"]), trials=5, log=log)


def test_the_users_inputs_are_the_ones_checked(log):
    task = faulty(["wrong"])
    assert tw.tune(task, trials=1, log=log, inputs=[np.zeros(64, "f")]).trials == 1
    with pytest.raises(tw.InputError, match=r"must be f32\[64\]"):
        tw.tune(task, trials=1, log=log, inputs=[np.zeros(63, "f")])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 0}, "positive"),
        ({"seconds": float("nan")}, "positive"),
        ({"trials": 1.5}, "integer"),
        ({"strategy": "xgb"}, "did you mean 'xgboost'"),
        ({"target": "gpu"}, "unknown target"),
        ({"fixed": {"unrol": 1}}, "did you mean 'unroll'"),
    ],
)
def test_bad_options(log, options, message):
    with pytest.raises(tw.InputError, match=message):
        tw.tune(DENSE, log=log, **options)
    assert not log.exists()


def test_one_budget_goes_where_most_can_be_won(log):
    heavy, light = (tw.Task.parse(f"nn.dense(f32[{n},96], f32[96,96])") for n in (96, 97))
    tuning = Tuning({light: 1, heavy: 1000}, Options(total_seconds=8, log=log, strategy="random"))
    tuning.run()
    assert tuning.searches[heavy].elapsed > tuning.searches[light].elapsed
    assert len({record.task for record in read_log(log) if record.phase == "final"}) == 2


def test_a_script_with_no_main_guard_and_a_lambda(tmp_path):
    (tmp_path / "script.py").write_text(
        "import tunewright as tw\nprint('started')\n"
        "task = tw.Task(lambda x: tw.ops.sum(x * x, 1), tw.placeholder((9, 99)))\n"
        "print(tw.tune(task, trials=2, strategy='random').trials)"
    )
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("started\n2\n", "")
    (log,) = (tmp_path / "tuning_logs").iterdir()
    assert all(record.current_task().hash == record.task for record in read_log(log))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_its_trials_and_no_worker(log, how):
    command = [PROGRAM, "tune", DENSE, "--seconds", "90", "--strategy", "random", "--log", log]
    # A shell's background job ignores Ctrl-C, and so would its children.
    command = ["env", "--default-signal=INT", *command]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        wait_until(lambda: lines_in(log) >= 3)
        workers = psutil.Process(process.pid).children()
        os.killpg(process.pid, how)
        output, _ = process.communicate()
    assert workers
    wait_until(
        lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers)
    )
    assert len(list(read_log(log))) >= 3
    assert (process.returncode, "best so far" in output) == (
        (130, True) if how == signal.SIGINT else (-9, False)
    )
