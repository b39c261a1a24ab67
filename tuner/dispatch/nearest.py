"""Configs for a task that was never tuned, adapted from the records of tasks like it."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tunewright.compiler.backends.target import Target
from tunewright.compiler.errors import InputError
from tunewright.ops.templates.knobs import Config
from tunewright.ops.templates.plan import Plan
from tunewright.tuner.costs.prior import as_rows, features, prior_scores
from tunewright.tuner.logs.record import Record, config_key
from tunewright.tuner.tasks.task import Task

_MOST_ADAPTED = 16
_FEWEST_SHARED_KNOBS = 0.6
# Distances are in logarithms of sizes, and scores in logarithms of times.
_DISTANCE_OF_ANOTHER_OPERATOR = 9.0
_DISTANCE_OF_ANOTHER_DEVICE = 1.0
_PENALTY_PER_DISTANCE = 0.004  # a near record wins a tie
_SIZES = re.compile(r"(?<![\w.])\d{1,18}")
_WORDS = re.compile(r"[A-Za-z_][\w.]*")


class Adapted(NamedTuple):
    config: Config
    record: Record
    distance: float


class Nearest(NamedTuple):
    config: Config
    used: list[Record]  # none, if it is the default
    weighed: int  # how many adapted configs the prior has scored


def nearest_config(task: Task, target: Target, records: Sequence[Record]) -> Nearest:
    """For each part of the task in turn, the prior's choice among the records and the default."""
    plan = task.plan(target)
    config: Config = plan.space.default
    used = []
    weighed = 0
    for prefix in plan.space.prefixes(config):
        scored = _scored(adaptations(task, target, records, config, prefix), plan, target)
        if not scored:
            continue
        weighed += len(scored)
        score, best = min(scored, key=lambda pair: pair[0])
        (unchanged,) = prior_scores(as_rows([features(plan.schedule(config), target)]), target)
        handicap = _PENALTY_PER_DISTANCE * _DISTANCE_OF_ANOTHER_OPERATOR
        if score <= unchanged + handicap or best.config == config:
            config = best.config
            used.append(best.record)
    return Nearest(config, used, weighed)


def adaptations(
    task: Task, target: Target, records: Iterable[Record], start: Config, prefix: str
) -> list[Adapted]:
    """`start`, with one part's knobs taken from each of the closest records, in order."""
    space = task.space(target)
    others = {name: value for name, value in start.items() if not name.startswith(prefix)}
    found: dict[str, Adapted] = {}
    for distance, record in _closest_first(task, target, records):
        for part in _parts(record.config):
            # A config that used all of its device's threads is meant to use all of ours.
            if part.get("threads") == record.target.threads:
                part["threads"] = target.device.threads
            config = space.nearest(others | {prefix + name: value for name, value in part.items()})
            own = {name.removeprefix(prefix) for name in config.keys() - others.keys()}
            if own and len(own & part.keys()) >= _FEWEST_SHARED_KNOBS * len(own | part.keys()):
                found.setdefault(config_key(config), Adapted(config, record, distance))
        if len(found) >= _MOST_ADAPTED:
            break
    return list(found.values())


def _scored(options: Sequence[Adapted], plan: Plan, target: Target) -> list[tuple[float, Adapted]]:
    rows = []
    usable = []
    for option in options:
        with suppress(InputError):  # a user's template may refuse some of its configs
            rows.append(features(plan.schedule(option.config), target))
            usable.append(option)
    if not usable:
        return []
    scores = prior_scores(as_rows(rows), target)
    return [
        (score + _PENALTY_PER_DISTANCE * option.distance, option)
        for score, option in zip(scores, usable)
    ]


def _closest_first(
    task: Task, target: Target, records: Iterable[Record]
) -> list[tuple[float, Record]]:
    """Those of the target's instruction set, each with its distance."""
    device = target.device
    found = []
    for record in records:
        if (record.target.kind, record.target.isa) == (device.kind, device.isa):
            elsewhere = 0 if record.target == device else _DISTANCE_OF_ANOTHER_DEVICE
            found.append((_distance(task, record) + elsewhere, record))
    return sorted(found, key=lambda pair: pair[0])


def _parts(config: Config) -> Iterator[dict[str, Any]]:
    """The knobs of each part of a logged config, without their prefix."""
    parts: dict[str, dict[str, Any]] = {}
    for name, value in config.items():
        prefix, _, own = name.rpartition(".")
        parts.setdefault(prefix, {})[own] = value
    return iter(parts.values())


def _distance(task: Task, record: Record) -> float:
    """From the texts alone, since parsing every record's workload would slow each build."""
    if record.task == task.hash:
        return 0.0
    ours = set(_WORDS.findall(str(task)))
    theirs = set(_WORDS.findall(record.workload))
    unlike = len(ours ^ theirs) / (len(ours | theirs) + 1)
    sizes = zip(_SIZES.findall(str(task)), _SIZES.findall(record.workload))
    apart = sum(abs(math.log1p(int(our)) - math.log1p(int(their))) for our, their in sizes)
    return _DISTANCE_OF_ANOTHER_OPERATOR * unlike + apart
