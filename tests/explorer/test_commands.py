import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from support.commands import PROGRAM, tunewright
from support.records import DENSE, record, write
from tunewright.compiler.backends.registry import as_target
from tunewright.tuner.logs.files import read_log

EXAMPLE = Path(__file__).parents[2] / "examples/write_an_operator.py"
ELSEWHERE = msgspec.structs.replace(as_target("cpu").device, model="[bold]another\x1b[2J")
QUICK = ("--trials", 3, "--strategy", "random")


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_tune_when_piped_and_for_scripts(tmp_path):
    (tmp_path / "suite.txt").write_text(f"{DENSE}\nexp(f32[999])\n")
    plain = tunewright("tune", "--suite", "suite.txt", *QUICK, cwd=tmp_path).stdout
    assert plain.count("x the default") == 2
    assert "\x1b" not in plain
    (result,) = objects(tunewright("tune", DENSE, *QUICK, "--json", cwd=tmp_path))
    assert (result["workload"], result["trials"]) == (DENSE, 3)
    assert len([r for r in read_log(tmp_path / result["log"]) if r.phase == "search"]) == 9


def test_tune_in_a_terminal(log):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "90"}
    with subprocess.Popen(
        [PROGRAM, "tune", DENSE, *map(str, QUICK), "--log", log], stdout=theirs, env=environment
    ) as process:
        os.close(theirs)
        shown = b""
        with (
            os.fdopen(ours, "rb", buffering=0) as terminal,
            pytest.raises(OSError, match="Input/output"),
        ):
            while True:
                shown += terminal.read(4096)
    assert process.returncode == 0
    for word in ("a second", "failures", "GFLOP/s", "finalists", "config:"):
        assert word in shown.decode()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tune", "nn.dnese(f32[2,2], f32[2,2])"], "did you mean 'nn.dense'"),
        (["tune", "nn.dense(f32[2,3], f32[2,2])"], "weight must have shape (2, 3)"),
        (["tune", "exp(f32[1000000,10000000])"], "GB of memory"),
        (["tune"], "nothing to tune"),
        (["tune", "--suite", "bad.txt"], "bad.txt:2: unknown dtype"),
        (["tune", "--suite", "none.txt"], "none.txt: No such file"),
        (["tune", DENSE, "--log", "bad.txt"], "bad.txt is not a tunewright log"),
        (["tune", DENSE, "--import", "bad.txt"], "bad.txt:1: NameError"),
        (["tune", DENSE, "--seconds", "-1"], "seconds must be a positive"),
        (["best", "none.jsonl"], "does not exist"),
        (["check", "bad.txt", "--tolerance", "much"], "percentage"),
        (["export", DENSE, "--out", "out", "--name", "a b"], "letters, digits"),
        (["explore"], "tunewright tune"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(tmp_path, arguments, message):
    (tmp_path / "bad.txt").write_text("exp(f32[2])\nexp(f33[2])\n")
    (line,) = tunewright(*arguments, status=2, cwd=tmp_path).stderr.splitlines()
    assert message in line


def test_a_users_operators_can_be_named_and_checked_without_their_file(log):
    assert "row_norms(a)\n    The length" in tunewright("ops", "row", "--import", EXAMPLE).stdout
    workloads = ["row_norms(f32[9,99])", "blur(f32[16,99])"]
    tunewright("tune", *workloads, *QUICK, "--import", EXAMPLE, "--log", log)
    checked = objects(tunewright("check", log, "--tolerance", "1e6%", "--json", status=1))
    statuses = [finding["status"] for finding in checked]
    assert statuses == ["stale", "ok"]  # the first has a template of its own
    tunewright("check", log, "--tolerance", "1e6%", "--import", EXAMPLE)


def test_ops_lists_signatures():
    listed = {x["name"]: x["signature"] for x in objects(tunewright("ops", "--json"))}
    assert listed["topk"] == "(data, k=1, axis=-1, ret_type='both', is_ascend=False, dtype='int64')"


def test_best_shows_and_merges(tmp_path, log):
    write(
        log,
        record(4e-6),
        record(3e-6, knobs={"unroll": 4}),
        record(1e-6, knobs={"unroll": 1}),
        record(1e-6, target=ELSEWHERE),
    )
    other = write(tmp_path / "other.jsonl", record(2e-6, "exp(f32[9])"))
    out = tmp_path / "best.jsonl"
    shown = tunewright("best", log, other, "--out", out).stdout
    assert all(text in shown for text in ("4.00x", "unroll=1", r"[bold]another\x1b[2J"))
    merged = out.read_bytes()
    assert sorted(r.seconds for r in read_log(out)) == [1e-6, 1e-6, 2e-6, 4e-6]
    out.chmod(0o600)
    tunewright("best", other, log, out, "--out", out)
    assert (out.read_bytes(), out.stat().st_mode & 0o777) == (merged, 0o600)
    for sources in ([log, other], [other]):
        assert "would drop trials" in tunewright("best", *sources, "--out", log, status=2).stderr
    assert len(list(read_log(log))) == 4
    assert "exp(f32[9])" in tunewright("best", log, "--out", out, status=2).stderr
    assert out.read_bytes() == merged


def test_diff(tmp_path, log):
    write(log, record(4e-6), record(1e-6, "exp(f32[9])"))
    new = write(
        tmp_path / "new.jsonl", record(2e-6, knobs={"unroll": 1}), record(1e-6, "log(f32[9])")
    )
    shown = tunewright("diff", log, new).stdout
    _device, *lines = shown.splitlines()
    assert [re.split(r"\s{2,}", line) for line in lines] == [
        ["workload", "old", "new", "speed-up", "knobs"],
        ["exp(f32[9])", "1.00 µs", "-", "-", "removed"],
        ["log(f32[9])", "-", "1.00 µs", "-", "added"],
        [DENSE, "4.00 µs", "2.00 µs", "2.00x", "unroll: 2 → 1"],
    ]
    changes = objects(tunewright("diff", log, new, "--json"))
    assert {change["workload"]: (change["speedup"], change["knobs"]) for change in changes} == {
        "exp(f32[9])": (None, {}),
        "log(f32[9])": (None, {}),
        DENSE: (2, {"unroll": [2, 1]}),
    }


@pytest.fixture
def mixed(log):
    """Times so far from any machine's that no noise can change a verdict."""
    return write(
        log,
        record(10.0, "abs(f32[9])"),
        record(1e-13, "cos(f32[9])"),
        record(10.0, "exp(f32[9])", config={"vectors": 3}),
        record(10.0, "log(f32[9])", config={"gone": 1}),
        record(10.0, "sin(f32[9])", target=ELSEWHERE),
    )


def test_check_gives_each_verdict(mixed, tmp_path):
    found = {
        x["workload"][:3]: x["status"]
        for x in objects(tunewright("check", mixed, "--json", status=1))
    }
    assert found == {
        "abs": "ok",
        "cos": "slower",
        "exp": "stale",
        "log": "stale",
        "sin": "other device",
    }
    assert "1 ok" in tunewright("check", write(tmp_path / "good.jsonl", record(10.0))).stdout
    foreign = write(tmp_path / "foreign.jsonl", record(1.0, target=ELSEWHERE))
    assert "nothing could be checked" in tunewright("check", foreign, status=1).stderr


def test_check_finds_a_wrong_kernel(tmp_path, log):
    source = (
        "import tunewright as tw\ndef twice(x): return x * 2\n"
        "tw.template(twice)(lambda s, knobs: tw.Task(lambda x: x * {}, "
        "tw.placeholder(9)).schedule())"
    )
    module = tmp_path / "own.py"
    module.write_text(source.format(2))
    tunewright("tune", "twice(f32[9])", *QUICK, "--import", module, "--log", log)
    module.write_text(source.format(3))
    assert "9 of 9 elements differ" in tunewright("check", log, "--import", module, status=1).stdout


@pytest.mark.parametrize(
    ("options", "summary"),
    [
        ([], "2 failed, 2 passed, 1 skipped"),
        (["--tuned-timing"], "3 failed, 1 passed, 1 skipped"),
        (["-k", "abs"], "1 passed, 4 deselected"),
    ],
)
def test_the_pytest_plugin(mixed, options, summary):
    command = [sys.executable, "-m", "pytest", "--tuned-log", mixed.name, *options]
    assert (
        summary in subprocess.run(command, cwd=mixed.parent, capture_output=True, text=True).stdout
    )


@pytest.mark.parametrize("workload", ["scaled(f32[99])", "nn.relu(scaled(f32[99]))"])
def test_the_pytest_plugin_and_an_edited_formula(tmp_path, log, workload):
    def pytest_with(*options):
        command = [sys.executable, "-m", "pytest", "--tuned-log", log.name, *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    module = tmp_path / "own.py"
    module.write_text("def scaled(x):\n    return x * 2\n")
    tunewright("tune", workload, *QUICK, "--import", module, "--log", log)
    unedited = pytest_with("--tuned-import", module)
    assert "1 passed" in unedited
    assert "logged graph" not in unedited
    module.write_text("def scaled(x):\n    return x * 300\n")
    assert "stale: its definition has changed" in pytest_with("--tuned-import", module)
    assert f"{workload}: checked only against its logged graph" in pytest_with()
