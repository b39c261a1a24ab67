"""All that needs a card, within 10 minutes and offline: the operator tests, then speed.

It needs PyTorch, pytest and pytest-xdist, SciPy and Hypothesis, and downloads nothing.
"""

import argparse
import functools
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
from eager import TORCH, check, staged
from racing import HERE, bound_call, inputs_of, race, suite
from tables import header, row

import tunewright as tw
from tunewright.compiler.backends.registry import as_target
from tunewright.explorer.words import duration
from tunewright.tuner.tasks.workload import parse

CALLS_PER_SAMPLE = 10
SECONDS_TO_COMPARE = 4


def operator_tests(seconds):
    """Whether all of them ran, and passed."""
    workers = min(len(os.sched_getaffinity(0)), 8)
    command = [sys.executable, "-m", "pytest", "-q", f"-n{workers}", "--targets=cuda", "tests/ops"]
    limit = ["timeout", "--signal=INT", "--kill-after=10", str(seconds)]
    return subprocess.run([*limit, *command], cwd=HERE.parent, check=False).returncode == 0


def queued(call):
    for _ in range(CALLS_PER_SAMPLE):
        call()
    torch.cuda.synchronize()


def on_host(result):
    outputs = result if isinstance(result, tuple) else [result]
    return [output.cpu() for output in outputs]


def compare(workload):
    task = tw.Task.parse(workload)
    call = parse(workload)
    arrays = inputs_of(task)
    tensors = [torch.from_numpy(array).cuda() for array in arrays]
    leaves = {tensor.buffer: x for (_, tensor), x in zip(call.tensors(), tensors)}
    ours = bound_call(tw.build(task, "cuda"), tensors)
    theirs = staged(call, TORCH, leaves)
    check(workload, on_host(ours()), on_host(theirs()), arrays)
    # Two halves of float32, so that a copy moves as many bytes as the workload does.
    source, copy = torch.empty((2, task.signature.nbytes // 8), device=tensors[0].device)
    sides = {"ours": ours, "theirs": theirs, "copy": lambda: copy.copy_(source)}
    samples = {name: functools.partial(queued, side) for name, side in sides.items()}
    times = race(samples, pauses=False)
    row(
        f"`{workload}`",
        *(duration(times[name] / CALLS_PER_SAMPLE) for name in ("ours", "theirs")),
        f"{times['theirs'] / times['ours']:.2f}x",
        f"{times['copy'] / times['ours']:.0%}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, default=Path("gpu.jsonl"), help="gets the trials")
    parser.add_argument("--suite", default=HERE / "gpu-suite.txt")
    parser.add_argument("--seconds", type=int, default=540, help="for everything")
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds
    print(as_target("cuda").device, flush=True)
    if not options.no_tests and not operator_tests(options.seconds // 2):
        sys.exit("The operator tests failed, or ran out of time.")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    header("Workload", "tunewright", "PyTorch", "Ratio", "Of a copy's bandwidth")
    workloads = suite(options.suite)
    for done, workload in enumerate(workloads):
        seconds = (deadline - time.monotonic()) / (len(workloads) - done) - SECONDS_TO_COMPARE
        tw.tune(workload, seconds=max(seconds, 1), target="cuda", log=options.log)
        with tw.apply_best(options.log):
            compare(workload)


if __name__ == "__main__":
    main()
