"""Operators of your own: one that needs no template, and one that brings its own.

Workloads can name them too:

    tunewright tune 'row_norms(f32[512,4096])' --import write_an_operator.py
"""

import tempfile
from pathlib import Path

import numpy as np

import tunewright as tw


def row_norms(a):
    """The length of each row."""
    k = tw.reduce_axis(a.shape[1])
    return tw.compute((a.shape[0],), lambda i: tw.sqrt(tw.sum(a[i, k] * a[i, k], axis=k)))


def blur(image):
    """The mean of each pixel and the one to its left. `where` reads only the branch it takes."""

    def pixel(y, x):
        return (image[y, x] + tw.where(x > 0, image[y, x - 1], 0)) / 2

    return tw.compute(image.shape, pixel, name="blur")


@tw.template(blur)
def tiled_blur(schedule, knobs):
    height, _ = schedule.graph.outputs[0].shape
    draft = schedule.draft()
    stage = draft["blur"]
    strips, rows = stage.split("y", knobs.split("rows", height))
    vectors, lanes = stage.split("x", knobs.choice("lanes", [8, 16, 32]))
    stage.reorder(*knobs.reorder("order", [rows, vectors]))
    stage.vectorize(lanes)
    stage.parallel(strips, knobs.threads())
    return draft.schedule


if __name__ == "__main__":
    a = np.random.default_rng(0).standard_normal((300, 500), np.float32)
    np.testing.assert_allclose(tw.jit(row_norms)(a), np.linalg.norm(a, axis=1), rtol=1e-5)

    with tempfile.TemporaryDirectory() as folder:
        for operator in (row_norms, blur):
            task = tw.Task(operator, tw.placeholder(a.shape))
            result = tw.tune(task, trials=12, log=Path(folder, "own.jsonl"))
            print(f"{task}: {result.seconds * 1e6:.1f} µs with {result.config}")
