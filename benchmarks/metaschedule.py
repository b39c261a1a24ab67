"""Our 5 s of tuning beside TVM MetaSchedule's 180 s. It needs a venv of its own:

pip install . apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post1 cloudpickle psutil pytest \
    tornado
"""

import argparse
import contextlib
import logging
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import tvm
from racing import inputs_of, race
from tables import header, row
from tvm import te, topi
from tvm.s_tir import meta_schedule as ms

import tunewright as tw
from tunewright.compiler.backends.registry import as_target
from tunewright.explorer.words import duration

WORKLOADS = {
    "nn.dense(f32[197,384], const(f32[1536,384]))": topi.nn.dense,
    "nn.conv2d_nchw(f32[1,128,28,28], const(f32[128,128,3,3]), padding=1)": (
        lambda x, w: topi.nn.conv2d_nchw(x, w, 1, 1, 1)  # the stride, padding and dilation
    ),
    "nn.softmax(f32[3152,197])": topi.nn.softmax,
}


def tuned_by_tvm(function, target, seconds, folder):
    """The best schedule, and how many trials it took. The last batch may finish late."""
    deadline = time.monotonic() + seconds
    is_stopped = threading.Event()

    @tvm.ir.utils.derived_object
    class Deadline(ms.measure_callback.PyMeasureCallback):
        def apply(self, *_):
            if time.monotonic() > deadline:
                is_stopped.set()
                raise TimeoutError

    database = ms.database.JSONDatabase(work_dir=folder)
    callbacks = [*ms.MeasureCallback.create("default"), Deadline()]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            ms.tune_tir(
                function, target, folder, 10**5, database=database, measure_callbacks=callbacks
            )
    except RuntimeError:  # which is how any error comes back through TVM
        if not is_stopped.is_set():
            raise
    return ms.tir_integration.compile_tir(database, function, target), len(database)


def compare(workload, define, cpu, seconds, folder):
    task = tw.Task.parse(workload)
    log = Path(folder, "trials.jsonl")
    tw.tune(task, seconds=5, log=log)
    with tw.apply_best(log):
        kernel = tw.build(task)
    arrays = inputs_of(task)
    ours = kernel.bind(*(x for x, parameter in zip(arrays, kernel.inputs) if parameter.const))
    expected = ours(arrays[0])

    placeholders = [te.placeholder(array.shape) for array in arrays]
    function = te.create_prim_func([*placeholders, define(*placeholders)])
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu.core, "num-cores": cpu.threads})
    start = time.monotonic()
    schedule, trials = tuned_by_tvm(function, target, seconds, folder)
    spent = time.monotonic() - start
    tensors = [tvm.runtime.tensor(array) for array in (*arrays, np.zeros_like(expected))]
    tvm.compile(schedule.mod, target)(*tensors)
    assert np.linalg.norm(tensors[-1].numpy() - expected) < 1e-5 * np.linalg.norm(expected)

    # As with `bind`, the weights' repacking is left out. The kernel then takes them packed.
    skips_rewriting_arrays = True
    packed = tvm.s_tir.transform.RemoveWeightLayoutRewriteBlock(skips_rewriting_arrays)(
        schedule.mod
    )
    shapes = [info.shape for info in ms.arg_info.ArgInfo.from_prim_func(packed["main"])]
    tensors = [tvm.runtime.tensor(np.resize(x.numpy(), shape)) for x, shape in zip(tensors, shapes)]
    theirs = tvm.compile(packed, target).jit()["main"]
    sides = {"ours": lambda: ours(arrays[0], out=expected), "theirs": lambda: theirs(*tensors)}
    times = race(sides, rounds=15)
    row(
        f"`{workload}`",
        *map(duration, times.values()),
        f"{trials} in {spent:.0f} s",
        f"{times['theirs'] / times['ours']:.2f}x",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180, help="of TVM's tuning, at least")
    seconds = parser.parse_args().seconds
    cpu = as_target("cpu")
    os.environ["TVM_NUM_THREADS"] = str(cpu.threads)
    logging.disable(logging.INFO)
    header("Workload", "tunewright, 5 s", "MetaSchedule", "Its trials", "Ratio")
    for workload, define in WORKLOADS.items():
        with tempfile.TemporaryDirectory() as folder:
            compare(workload, define, cpu, seconds, folder)


if __name__ == "__main__":
    main()
