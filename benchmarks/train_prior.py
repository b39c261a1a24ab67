"""Rebuild the prior: tune random workloads of every family, and fit trees to the trials.

None of the workloads is in a suite that the project is measured on.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xgboost
from racing import HERE, suite
from random_workloads import random_workloads

import tunewright as tw
from tunewright.compiler.backends.registry import as_target, described_target
from tunewright.tuner.costs.model import trial_weights
from tunewright.tuner.costs.prior import arithmetic_scores, as_rows, feature_names, features
from tunewright.tuner.logs.files import read_log
from tunewright.tuner.logs.record import config_key
from tunewright.tuner.search.tuning import Options, Tuning

TRIALS = 66
FOLDS = 8
PICKS = 3
DEPTH = 5
OFFSET_REMOVED = 0.8
SETTINGS = {
    "max_depth": DEPTH,
    "subsample": 0.8,
    "colsample_bytree": 0.5,
    "min_child_weight": 3,
    "max_bin": 64,
    "base_score": 0.0,
}


class Run(NamedTuple):
    """The trials of one search of a task."""

    rows: np.ndarray
    log_seconds: np.ndarray

    @property
    def errors(self):
        return self.log_seconds - arithmetic_scores(self.rows)


def collect(log, target):
    measured = {tw.Task.parse(workload) for path in HERE.glob("*.txt") for workload in suite(path)}
    tasks = {task: 1 for task in map(tw.Task.parse, random_workloads()) if task not in measured}
    tuning = Tuning(tasks, Options(trials=TRIALS, log=log, target=target))
    tuning.run(lambda search: print(search.task, flush=True))


def read_runs(logs):
    groups = defaultdict(dict)
    for log in logs:
        for record in read_log(log):
            if record.status == "ok" and record.cache == "warm" and record.phase == "search":
                groups[record.key, record.target, record.run][config_key(record.config)] = record
    runs = [as_run(list(records.values())) for records in groups.values()]
    return [run for run in runs if len(run.rows)]


def as_run(records):
    """Without the trials whose configs are no longer legal."""
    target = described_target(records[0].target)
    plan = records[0].current_task().plan(target)
    rows = []
    seconds = []
    for record in records:
        config = plan.space.completed(record.config)
        if config is not None:
            rows.append(features(plan.schedule(config), target))
            seconds.append(record.steady_time)
    return Run(as_rows(rows), np.log(seconds))


def fit(runs):
    """A task's own offset is mostly taken out, since what matters is the order within a task."""
    rough = boost(runs, np.zeros(len(runs)), trees=15, rate=0.2)
    offsets = [
        np.average(
            run.errors - rough.inplace_predict(run.rows), weights=trial_weights(run.log_seconds)
        )
        for run in runs
    ]
    return boost(runs, OFFSET_REMOVED * np.array(offsets), trees=160, rate=0.07)


def boost(runs, offsets, trees, rate):
    data = xgboost.DMatrix(
        np.concatenate([run.rows for run in runs]),
        np.concatenate([run.errors - offset for run, offset in zip(runs, offsets)]),
        weight=np.concatenate([trial_weights(run.log_seconds) for run in runs]),
    )
    return xgboost.train(SETTINGS | {"eta": rate}, data, trees)


def cross_validate(runs):
    """The share of the best speed that the first picks have, on tasks that were held out."""
    regrets = defaultdict(list)
    for fold in range(FOLDS):
        booster = fit([run for number, run in enumerate(runs) if number % FOLDS != fold])
        for run in runs[fold::FOLDS]:
            scores = arithmetic_scores(run.rows)
            regrets["arithmetic"].append(regret(run, scores))
            regrets["with the trees"].append(
                regret(run, scores + booster.inplace_predict(run.rows))
            )
    return {name: np.exp(-np.mean(found)) for name, found in regrets.items()}


def regret(run, scores):
    picked = run.log_seconds[np.argsort(scores)[:PICKS]]
    return picked.mean() - run.log_seconds.min()


def as_full_tree(root):
    """In the form that `Forest` reads. A leaf that comes early fills all the places below it."""
    inner_nodes = 2**DEPTH - 1
    columns = [0] * inner_nodes
    thresholds = [0.0] * inner_nodes
    leaves = [0.0] * 2**DEPTH

    def place(node, number):
        if number >= inner_nodes:
            leaves[number - inner_nodes] = round(node["leaf"], 4)
            return
        left = right = node
        if "children" in node:
            columns[number] = int(node["split"].removeprefix("f"))
            thresholds[number] = float(f"{node['split_condition']:.8g}")
            children = {child["nodeid"]: child for child in node["children"]}
            left, right = children[node["yes"]], children[node["no"]]
        place(left, 2 * number + 1)
        place(right, 2 * number + 2)

    place(root, 0)
    return {"features": columns, "thresholds": thresholds, "leaves": leaves}


def as_json(booster, target):
    trees = [as_full_tree(json.loads(tree)) for tree in booster.get_dump(dump_format="json")]
    return json.dumps({"features": feature_names(target), "trees": trees}, separators=(",", ":"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "logs", nargs="+", type=Path, help="to learn from; the first is filled unless it exists"
    )
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    if not options.logs[0].exists():
        collect(options.logs[0], options.target)
    runs = read_runs(options.logs)
    print(f"{sum(len(run.rows) for run in runs)} trials of {len(runs)} tasks.")
    print(f"On tasks held out, the first {PICKS} picks have:")
    for name, share in cross_validate(runs).items():
        print(f"  {name}: {share:.0%} of the best speed")
    target = as_target(options.target)
    path = HERE.parent / f"tuner/costs/prior-{target.family}.json"
    path.write_text(as_json(fit(runs), target) + "\n")


if __name__ == "__main__":
    main()
