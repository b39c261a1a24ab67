"""Tune a matrix product, build it from the log, and time it beside NumPy.

Usage: python tune_and_apply.py [SECONDS]
"""

import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import tunewright as tw
from tunewright import ops

seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 10
x = tw.placeholder((128, 768), "float32")
w = tw.placeholder((3072, 768), "float32", const=True)  # known at build time
task = tw.Task(ops.nn.dense, x, w)

with tempfile.TemporaryDirectory() as folder:
    log = Path(folder, "dense.jsonl")
    print(f"tuning {task} for {seconds:g} s")
    result = tw.tune(task, seconds=seconds, log=log)
    print(f"{result.trials} trials; the best config is {result.config}")
    with tw.apply_best(log):
        kernel = tw.build(task)
assert kernel.origin == "tuned"

generator = np.random.default_rng(0)
data = generator.standard_normal(x.shape, np.float32)
weights = generator.standard_normal(w.shape, np.float32)
dense = kernel.bind(weights)  # packs the weights once
np.testing.assert_allclose(dense(data), data @ weights.T, atol=1e-3)

for name, call in {"tunewright": lambda: dense(data), "NumPy": lambda: data @ weights.T}.items():
    time.sleep(0.3)  # until the other side's threads have stopped spinning
    best = min(timeit.repeat(call, number=5, repeat=20)) / 5
    print(f"{name:>10}: {best * 1e3:6.2f} ms, {task.graph.operations / best / 1e9:4.0f} GFLOP/s")
