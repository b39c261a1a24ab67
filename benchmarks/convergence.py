"""How near 5 s of tuning comes to 5 minutes, and how the guided search compares with random."""

import argparse
import itertools
import math
import tempfile
from pathlib import Path
from statistics import geometric_mean

from charts import convergence_chart
from racing import retimed
from tables import header, row

import tunewright as tw
from tunewright.tuner.logs.files import read_log

# From other-shapes.txt: the prior never saw them, and no shipped log has them.
FAMILIES = {
    "Matrix product": "nn.dense(f32[197,384], const(f32[1536,384]))",
    "Convolution": "nn.conv2d_nchw(f32[1,128,28,28], const(f32[128,128,3,3]), padding=1)",
    "Window": "nn.depthwise_conv2d_nchw(f32[1,192,28,28], const(f32[192,1,3,3]), padding=1)",
    "Elementwise": "multiply(tanh(f32[197,1536]), sigmoid(f32[197,1536]))",
    "Rows": "nn.softmax(f32[3152,197])",
    "Reduction": "sum(f32[4096,768], axis=0)",
    "Sort": "topk(f32[32,50257], k=40)",
}
SEEDS = range(5)
TRIALS = {"xgboost": [1, 3, 6, 12, 25, 50], "random": [1, 3, 6, 12, 25, 50, 100, 175, 250]}
ENDLESS = 10**9  # a run with a budget of trials does not stop early


def leaders(task, strategy, seed, log):
    """The config that led after each number of trials."""
    counts = TRIALS[strategy]
    tw.tune(task, trials=counts[-1], strategy=strategy, seed=seed, log=log)
    trials = [record for record in read_log(log) if record.phase == "search"]
    return [min(trials[:count], key=lambda record: record.steady_time).config for count in counts]


def measure(task, seconds, logs):
    """Speeds as shares of the best: the default's, the short runs', and the curves by strategy."""
    long = tw.tune(task, seconds=seconds, trials=ENDLESS, seed=len(SEEDS), log=next(logs))
    short = [tw.tune(task, seconds=5, seed=seed, log=next(logs)).config for seed in SEEDS]
    # In a space that random search can mostly cover, the curves say nothing.
    strategies = TRIALS if task.space().size > 10 * TRIALS["random"][-1] else ()
    runs = {name: [leaders(task, name, seed, next(logs)) for seed in SEEDS] for name in strategies}
    winners = [long.config, task.space().default, *short]
    times = retimed(task, winners, rounds=25)
    _, default, *speeds = (min(times) / time for time in times)
    best = winners[times.index(min(times))]
    configs = [best, *(config for run in itertools.chain(*runs.values()) for config in run)]
    timed = dict(zip(map(str, configs), retimed(task, configs, rounds=9)))
    curves = {
        name: [
            geometric_mean(timed[str(best)] / timed[str(config)] for config in column)
            for column in zip(*run)
        ]
        for name, run in runs.items()
    }
    return long.trials, default, speeds, curves


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="of each long run")
    parser.add_argument("--chart", type=Path, help="draw the curves here")
    options = parser.parse_args()
    header("Family", "Configs", "Trials of the long run", "Default", "After 5 s", "Worst seed")
    means, curves = [], {}
    with tempfile.TemporaryDirectory() as folder:
        logs = (Path(folder, f"{number}.jsonl") for number in itertools.count())
        for family, workload in FAMILIES.items():
            task = tw.Task.parse(workload)
            trials, default, speeds, curves[family] = measure(task, options.seconds, logs)
            means.append(geometric_mean(speeds))
            shares = (f"{share:.0%}" for share in (default, means[-1], min(speeds)))
            row(family, f"{task.space().size:,}", f"{trials:,}", *shares)
    print(f"\nGeometric mean after 5 s: {geometric_mean(means):.1%}")
    curves = {family: found for family, found in curves.items() if found}
    header("Trials", *TRIALS["random"])
    for family, name in itertools.product(curves, TRIALS):
        speeds = itertools.zip_longest(curves[family][name], TRIALS["random"], fillvalue=math.nan)
        row(f"{family}, `{name}`", *(f"{speed:.0%}".replace("nan%", "") for speed, _ in speeds))
    if options.chart:
        convergence_chart(curves, TRIALS, options.chart)


if __name__ == "__main__":
    main()
