"""Configs for a task that was never tuned, adapted from the records of tasks like it."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tunewright.compiler.backends.target import Target
from tunewright.compiler.errors import InputError
from tunewright.ops.templates.knobs import Config
from tunewright.tuner.costs.prior import as_rows, features, prior_scores
from tunewright.tuner.logs.record import Record, config_key
from tunewright.tuner.tasks.task import Task

_MOST_ADAPTED = 16
_FEWEST_SHARED_KNOBS = 0.6
_OTHER_OPERATOR = 3.0  # as far as a size that differs e**3 times
_PENALTY_PER_DISTANCE = 0.004  # in the logarithm of the time: a near record wins a tie
_SIZES = re.compile(r"(?<![\w.])\d+")


class Adapted(NamedTuple):
    config: Config
    record: Record
    distance: float


def adaptations(
    task: Task, target: Target, records: Iterable[Record], start: Config, prefix: str
) -> list[Adapted]:
    """`start`, with one part's knobs taken from each of the closest records, in order."""
    space, device = task.space(target), target.device
    usable = (r for r in records if (r.target.kind, r.target.isa) == (device.kind, device.isa))
    found: dict[str, Adapted] = {}
    others = {name: value for name, value in start.items() if not name.startswith(prefix)}
    for distance, record in sorted(
        ((_distance(task, r) + (r.target != device), r) for r in usable), key=lambda p: p[0]
    ):
        for part in _parts(record.config):
            # A config that used all of its device's threads is meant to use all of ours.
            if part.get("threads") == record.target.threads:
                part["threads"] = device.threads
            config = space.nearest(others | {prefix + name: value for name, value in part.items()})
            own = {name.removeprefix(prefix) for name in config.keys() - others.keys()}
            if own and len(own & part.keys()) >= _FEWEST_SHARED_KNOBS * len(own | part.keys()):
                found.setdefault(config_key(config), Adapted(config, record, distance))
        if len(found) >= _MOST_ADAPTED:
            break
    return list(found.values())


def nearest_config(
    task: Task, target: Target, records: list[Record]
) -> tuple[Config, list[Record], int]:
    """The prior's choice among them and the default; the records used; and how many it weighed."""
    plan = task.plan(target)
    config: Config = plan.space.default
    used, weighed = [], 0
    for prefix in plan.space.prefixes:
        options, rows = [], []
        for option in adaptations(task, target, records, config, prefix):
            try:
                rows.append(features(plan.schedule(option.config), target))
                options.append(option)
            except InputError:  # a user's template may refuse some of its configs
                continue
        if options:
            weighed += len(options)
            *scores, unchanged = prior_scores(
                as_rows([*rows, features(plan.schedule(config), target)]), target
            )
            score, best = min(
                (s + _PENALTY_PER_DISTANCE * o.distance, n)
                for n, (s, o) in enumerate(zip(scores, options))
            )
            if (
                score <= unchanged + _PENALTY_PER_DISTANCE * 3 * _OTHER_OPERATOR
                or options[best].config == config
            ):
                config = options[best].config
                used.append(options[best].record)
    return config, used, weighed


def _parts(config: Config) -> Iterator[dict[str, object]]:
    groups: dict[str, dict[str, object]] = {}
    for name, value in config.items():
        number, _, own = name.partition(".")
        groups.setdefault(number if own else "", {})[own or name] = value
    return iter(groups.values())


def _distance(task: Task, record: Record) -> float:
    """From the texts alone, since parsing every record's workload would slow each build."""
    if record.task == task.hash or record.workload == str(task):
        return 0.0
    texts = str(task), record.workload
    ours, theirs = (
        [math.log(int(size[:18]) + 1) for size in _SIZES.findall(text)] for text in texts
    )
    words = [set(re.findall(r"[A-Za-z_][\w.]*", text)) for text in texts]
    unlike = len(words[0] ^ words[1]) / len(words[0] | words[1] | {""})
    return 3 * _OTHER_OPERATOR * unlike + sum(abs(a - b) for a, b in zip(ours, theirs))
