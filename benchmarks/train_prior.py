"""Rebuild the prior: tune random workloads of every family, and fit trees to the trials.

None of the workloads is in a suite that the project is measured on.
"""

import argparse
import json
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import xgboost
from racing import HERE, suite

import tunewright as tw
from tunewright.compiler.backends.registry import as_target, described_target
from tunewright.tuner.costs.prior import as_rows, features
from tunewright.tuner.logs.files import read_log
from tunewright.tuner.logs.record import config_key
from tunewright.tuner.search.tuning import Options, Tuning

DEPTH, TREES, FOLDS = 5, 160, 8
SETTINGS = {
    "max_depth": DEPTH,
    "subsample": 0.8,
    "colsample_bytree": 0.5,
    "min_child_weight": 3,
    "max_bin": 64,
    "base_score": 0.0,
}


def workloads():
    pick = random.Random(0).choice

    def dense():
        m, n, k = (
            pick([1, 4, 17, 48, 100, 160, 320, 600]),
            pick([96, 200, 448, 640, 1280]),
            pick([72, 320, 577, 1280, 2560]),
        )
        return (
            f"nn.dense(f32[{m},{k}], "
            f"{pick(['{}', 'const({})', 'const({})']).format(f'f32[{n},{k}]')})"
        )

    def batched():
        b, m, n, k = (
            pick([3, 6, 20]),
            pick([40, 112, 200]),
            pick([40, 112, 200]),
            pick([24, 48, 112]),
        )
        return pick(
            [
                f"nn.batch_matmul(f32[{b},{m},{k}], f32[{b},{n},{k}])",
                f"nn.matmul(f32[{b},{m},{k}], f32[{b},{k},{n}])",
            ]
        )

    def conv(kernel, stride, layout="NCHW"):
        side, channels = pick(
            [(8, 448), (13, 320), (15, 192), (26, 112), (30, 80), (52, 48), (60, 40)]
        )
        side, inputs = (
            side * stride,
            3 if kernel > 3 else channels * pick([1, 4] if kernel == 1 else [1]),
        )
        shape = f"{inputs},{side},{side}" if layout == "NCHW" else f"{side},{side},{inputs}"
        operands = (
            f"f32[1,{shape}], const(f32[{channels},{inputs},{kernel},{kernel}]), stride={stride}, "
            f"padding={kernel // 2}"
        )
        return (
            f"nn.conv2d_nchw({operands})"
            if layout == "NCHW"
            else f"nn.conv({operands}, layout='NHWC')"
        )

    def depthwise():
        (side, c), k = pick([(10, 640), (20, 320), (40, 160), (80, 48)]), pick([3, 3, 5])
        options = f"stride={pick([1, 2])}, padding={k // 2}"
        return pick([
            f"nn.depthwise_conv2d_nchw(f32[1,{c},{side},{side}], const(f32[{c},1,{k},{k}]), "
            f"{options})",
            f"nn.depthwise_conv2d_nchw(f32[1,{c},{side},{side}], const(f32[{c},1,{k},{k}]), "
            f"{options})",
            f"nn.depthwise_conv2d_nhwc(f32[1,{side},{side},{c}], const(f32[{k},{k},{c},1]), "
            f"{options})",
            f"nn.pool(f32[1,{c},{side},{side}], {k}, {options})",
        ])  # fmt: skip

    def matrix():
        return "f32[{},{}]".format(
            *pick([(30, 900), (3000, 100), (40, 20000), (700, 900), (1200, 2500)])
        )

    counts = [
        (14, dense),
        (4, batched),
        (6, lambda: conv(3, 1)),
        (3, lambda: conv(3, 2)),
        (4, lambda: conv(1, 1)),
        (2, lambda: conv(pick([5, 7]), 2)),
        (4, lambda: conv(pick([1, 3, 3]), pick([1, 1, 2]), "NHWC")),
        (1, lambda: "nn.conv3d_ncdhw(f32[1,24,5,20,20], const(f32[48,24,3,3,3]), padding=1)"),
        (
            1,
            lambda: (
                "nn.conv3d_transpose_ncdhw(f32[1,48,5,10,10], const(f32[48,24,4,4,4]), strides=2, "
                "padding=1)"
            ),
        ),
        (7, depthwise),
        (4, lambda: f"{pick(['nn.relu', 'tanh'])}({matrix()})"),
        (4, lambda: f"nn.{pick(['softmax', 'log_softmax'])}({matrix()})"),
        (7, lambda: f"{pick(['sum', 'sum', 'argmax', 'max'])}({matrix()}, axis={pick([0, 1])})"),
        (2, lambda: f"transpose({matrix()})"),
        (
            5,
            lambda: pick(["argsort({})", "topk({}, k=20)"]).format(
                pick(["f32[4000,40]", "f32[300,700]", "f32[12,20000]"])
            ),
        ),
    ]
    return [make() for count, make in counts for _ in range(count)]


def collect(log, target):
    measured = {tw.Task.parse(workload) for path in HERE.glob("*.txt") for workload in suite(path)}
    tasks = {task: 1 for task in map(tw.Task.parse, workloads()) if task not in measured}
    Tuning(tasks, Options(trials=66, log=log, target=target)).run(
        lambda s: print(s.task, flush=True)
    )


def lessons(logs):
    """For each run of a task: the features of its trials, and the logarithms of their times."""
    groups = defaultdict(dict)
    for record in (record for log in logs for record in read_log(log)):
        if record.status == "ok" and record.cache == "warm" and record.phase == "search":
            groups[record.key, record.target, record.run][config_key(record.config)] = record
    for (_, device, _), records in groups.items():
        target = described_target(device)
        plan = next(iter(records.values())).current_task().plan(target)
        trials = [(plan.space.completed(r.config), r.steady_time) for r in records.values()]
        if usable := [(config, seconds) for config, seconds in trials if config is not None]:
            rows = as_rows([features(plan.schedule(config), target) for config, _ in usable])
            yield rows, np.log([seconds for _, seconds in usable])


def fit(groups):
    """A task's own offset is mostly taken out, since what matters is the order within a task."""
    weights = [np.exp(-1.5 * np.minimum(times - times.min(), 1.5)) for _, times in groups]
    errors = [times - rows[:, 0] for rows, times in groups]
    everything, offsets = np.concatenate([rows for rows, _ in groups]), np.zeros(len(groups))
    for trees, rate in ((15, 0.2), (TREES, 0.07)):
        targets = np.concatenate([error - offset for error, offset in zip(errors, offsets)])
        booster = xgboost.train(
            SETTINGS | {"eta": rate},
            xgboost.DMatrix(everything, targets, weight=np.concatenate(weights)),
            trees,
        )
        left = (error - booster.inplace_predict(rows) for error, (rows, _) in zip(errors, groups))
        offsets = 0.8 * np.array(
            [np.average(error, weights=weight) for error, weight in zip(left, weights)]
        )
    return booster


def as_full_tree(root):
    splits, thresholds, leaves = [0] * (2**DEPTH - 1), [0.0] * (2**DEPTH - 1), [0.0] * 2**DEPTH

    def place(node, number):
        if number >= len(splits):
            leaves[number - len(splits)] = round(node["leaf"], 4)
            return
        children = {child["nodeid"]: child for child in node.get("children", ())}
        if children:
            splits[number], thresholds[number] = (
                int(node["split"][1:]),
                float(f"{node['split_condition']:.8g}"),
            )
        for side, key in enumerate(("yes", "no"), 1):
            place(children[node[key]] if children else node, 2 * number + side)

    place(root, 0)
    return [splits, thresholds, leaves]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "logs", nargs="+", type=Path, help="to learn from; the first is filled unless it exists"
    )
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    if not options.logs[0].exists():
        collect(options.logs[0], options.target)
    groups = list(lessons(options.logs))
    regrets = defaultdict(list)
    for fold in range(FOLDS):
        booster = fit([group for n, group in enumerate(groups) if n % FOLDS != fold])
        for rows, times in groups[fold::FOLDS]:
            for name, scores in (
                ("arithmetic", rows[:, 0]),
                ("with the trees", rows[:, 0] + booster.inplace_predict(rows)),
            ):
                regrets[name].append(times.min() - times[np.argsort(scores)[:3]].mean())
    print(
        f"{sum(len(times) for _, times in groups)} trials of {len(groups)} tasks. "
        "On tasks held out, the first three picks have:"
    )
    for name, found in regrets.items():
        print(f"  {name}: {np.exp(np.mean(found)):.0%} of the best speed")
    trees = [as_full_tree(json.loads(tree)) for tree in fit(groups).get_dump(dump_format="json")]
    path = HERE.parent / f"tuner/costs/prior-{as_target(options.target).family}.json"
    path.write_text(
        json.dumps({"features": groups[0][0].shape[1], "trees": trees}, separators=(",", ":"))
        + "\n"
    )


if __name__ == "__main__":
    main()
