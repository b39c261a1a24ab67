"""`tunewright tune`."""

import re
import sys
from collections import Counter
from pathlib import Path

import msgspec

from tunewright.compiler.errors import InputError
from tunewright.explorer import words
from tunewright.explorer.commands.output import complain, say, say_json
from tunewright.explorer.progress import PlainProgress, Progress
from tunewright.models import tasks_of_model
from tunewright.tuner.search.search import Search
from tunewright.tuner.search.tuning import Options, Tuning, why_nothing_succeeded
from tunewright.tuner.tasks.task import Task
from tunewright.tuner.tasks.workload import read_suite

_INTERRUPTED = 130


def run(
    workloads: list[str], suites: list[Path], shapes: list[str], options: Options, as_json: bool
) -> int:
    tasks = _tasks(workloads, suites, shapes)
    progress = Progress() if as_json else PlainProgress()
    if sys.stdout.isatty() and not as_json:
        from tunewright.explorer.live import LiveProgress

        progress = LiveProgress(options, len(tasks))
    tuning = Tuning(tasks, options, progress.show)

    def report(search: Search, is_interrupted: bool = False) -> None:
        progress.close()
        _report(search, is_interrupted, as_json)

    try:
        tuning.run(report)
    except KeyboardInterrupt:
        for search in (
            search for search in tuning.searches.values() if search not in tuning.finished
        ):
            report(search, is_interrupted=True)
        return _INTERRUPTED
    finally:
        progress.close()
    return int(not all(search.result() for search in tuning.finished))


def _tasks(workloads: list[str], suites: list[Path], shapes: list[str]) -> Counter[Task]:
    """With how often each is named, or runs in its model."""
    models = [workload for workload in workloads if workload.lower().endswith(".onnx")]
    tasks = Counter(Task.parse(workload) for workload in workloads if workload not in models)
    if shapes and not models:
        raise InputError("--shape fixes the axes of an ONNX model, and none was given")
    for model in models:
        found, left_out = tasks_of_model(Path(model), dict(map(_shape, shapes)))
        tasks.update(found)
        for problem in left_out:
            complain("warning", f"{model}: left out {problem}")
    for suite in suites:
        for number, workload in read_suite(suite):
            try:
                tasks[Task.parse(workload)] += 1
            except InputError as error:
                raise InputError(f"{suite}:{number}: {error}") from None
    if not tasks:
        raise InputError(
            "there is nothing to tune: give a workload such as 'exp(f32[1024])', or a --suite"
        )
    return tasks


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, extents = text.rpartition("=")
    sizes = re.split("[,x]", extents.strip("()[] "))
    if not name or not all(size.strip().isdecimal() for size in sizes):
        raise InputError(f"--shape takes a name and sizes, as in input=1,3,224,224, not {text!r}")
    return name, tuple(map(int, sizes))


def _report(search: Search, is_interrupted: bool, as_json: bool) -> None:
    history, result = search.history, search.result(is_interrupted)
    if as_json:
        fields = (
            result._asdict()
            if result
            else {
                "config": None,
                "seconds": None,
                "trials": search.trials,
                "failures": search.failures,
            }
        )
        say_json(
            workload=str(search.task),
            target=msgspec.to_builtins(history.target.device),
            log=str(history.tuning_log.path),
            **fields,
        )
    if result is None:
        if not is_interrupted:
            complain("error", why_nothing_succeeded(search))
        return
    if result.is_noisy:
        complain("warning", "other programs were using the CPUs, so these times are less certain")
    if as_json:
        return
    speed = [words.duration(result.seconds)]
    if history.target.is_simulated:
        speed[0] += " in the simulator, which says nothing of a GPU"
    else:
        speed += [words.rate(search.task, result.seconds)]
        speed += (
            [f"{words.ratio(result.default_seconds / result.seconds)} the default"]
            if result.default_seconds
            else []
        )
    failures = "".join(f", {count} {status}" for status, count in result.failures.items())
    say(str(search.task))
    say(f"  best{' so far' * is_interrupted}: {', '.join(speed)}")
    say(f"  config: {words.settings(result.config)}")
    say(
        f"  {result.trials} trials in {search.elapsed:.1f} s{failures}; {result.stopped}; "
        f"logged in {history.tuning_log.path}"
    )
