"""Tune a suite, check each result, and time it beside NumPy, PyTorch and ONNX Runtime."""

import argparse
import functools
import json
import statistics
import tempfile
from pathlib import Path

import threadpoolctl
from charts import speed_chart
from eager import check
from peers import peers
from racing import HERE, bound_call, inputs_of, race, suite, wait_for_quiet
from tables import header, row

import tunewright as tw
from tunewright.explorer.words import duration
from tunewright.tuner.measuring.calibration import probes, streaming

OUTSIDE_THE_MEAN = ["nn.dense(i8[128,768], const(i8[3072,768]), out_dtype='int32')"]
GAUGE_CALLS = 4  # in each sample


def shares_of_ceilings(task, target, call, rounds):
    # The memory ceiling is a plain copy of as many bytes, so that it comes from the same cache.
    gauges = {
        "arithmetic": probes(target)["compute"],
        "memory": streaming(target, task.signature.nbytes),
    }
    needs = {"arithmetic": task.graph.operations, "memory": task.signature.nbytes}
    shares = {}
    wait_for_quiet()
    for name, gauge in gauges.items():
        pair = {"ours": call, "gauge": functools.partial(gauge.timer, GAUGE_CALLS)}
        times = race(pair, rounds, turn=0.008, pauses=False)
        ceiling = gauge.work * GAUGE_CALLS / times["gauge"]
        shares[name] = needs[name] / times["ours"] / ceiling
    return shares


def measure(workload, rounds):
    task = tw.Task.parse(workload)
    kernel = tw.build(task)
    arrays = inputs_of(task)
    if workload.startswith("floor_mod"):
        _, divisors = arrays
        divisors[divisors == 0] = 1  # the peers trap
    sides = {
        "tunewright": bound_call(kernel, arrays),
        **peers(workload, arrays, kernel.target.threads),
    }
    check(workload, sides["tunewright"](), sides["PyTorch"](), arrays)
    times = race(sides, rounds)
    ours = times.pop("tunewright")
    peer = min(times, key=times.get)
    shares = shares_of_ceilings(task, kernel.target, sides["tunewright"], rounds)
    bound = max(shares, key=shares.get)
    return {
        "workload": workload,
        "seconds": ours,
        "peer": peer,
        "peers": times,
        "ratio": times[peer] / ours,
        "ceiling": bound,
        "share": shares[bound],
        "origin": kernel.origin,
        "config": kernel.config,
    }


def tuned_and_measured(workload, log, options):
    if options.seconds:
        wait_for_quiet()
        tw.tune(workload, seconds=options.seconds, log=log)
    with tw.apply_best(log):
        found = measure(workload, options.rounds)
    row(
        f"`{workload}`",
        duration(found["seconds"]),
        f"{duration(found['peers'][found['peer']])} {found['peer']}",
        f"{found['ratio']:.2f}x",
        f"{found['share']:.0%} {found['ceiling']}",
    )
    return found


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", default=HERE / "suite.txt")
    parser.add_argument("--seconds", type=float, default=20, help="of tuning for each; 0 for none")
    parser.add_argument("--log", type=Path, help="keep the trials here")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="the workloads that hold one of these"
    )
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--json", type=Path, help="also write the rows here")
    parser.add_argument("--chart", type=Path, help="draw the ratios here")
    return parser.parse_args()


def main():
    options = parse_options()
    target = tw.build("abs(f32[1])").target
    threadpoolctl.threadpool_limits(target.threads)
    print(target.device)
    header("Workload", "tunewright", "Fastest peer", "Ratio", "Of the ceiling")
    workloads = [
        workload
        for workload in (*suite(options.suite), *OUTSIDE_THE_MEAN)
        if any(text in workload for text in options.only)
    ]
    with tempfile.TemporaryDirectory() as folder:
        log = options.log or Path(folder, "trials.jsonl")
        log.touch()
        rows = [tuned_and_measured(workload, log, options) for workload in workloads]
    counted = [found for found in rows if found["workload"] not in OUTSIDE_THE_MEAN]
    ratios = {found["workload"]: found["ratio"] for found in counted}
    if ratios:
        mean = statistics.geometric_mean(ratios.values())
        print(f"\nGeometric mean of {len(ratios)}: {mean:.2f}x; lowest {min(ratios.values()):.2f}x")
    if options.json:
        options.json.write_text(json.dumps(rows))
    if options.chart:
        speed_chart(ratios, options.chart)


if __name__ == "__main__":
    main()
