"""Schedule a matrix product a step at a time, and see the loops and the speed that each gives."""

import timeit

import numpy as np

import tunewright as tw

task = tw.Task.parse("nn.dense(f32[192,256], const(f32[256,256]))")
generator = np.random.default_rng(0)
x = generator.standard_normal((192, 256), np.float32)
w = generator.standard_normal((256, 256), np.float32)


def show(title, schedule):
    kernel = tw.build(schedule).bind(w)
    np.testing.assert_allclose(kernel(x), x @ w.T, atol=1e-3)
    seconds = min(timeit.repeat(lambda: kernel(x), number=1, repeat=10))
    print(f"# {title}: {seconds * 1e6:.0f} µs\n{tw.loop_nest(schedule)}\n")


s = task.schedule()
show("As it is defined", s)

s = s.cache_read("dense", "weight", ["j", "k", ("j", 16)])
s = s.split("dense", "j", 16).reorder("dense", "j_0", "i")
show("The weights packed in panels of 16 columns, which bind does once", s)

s = s.split("dense", "j_1", 8).reorder("dense", "k", "j_1_0", "j_1_1")
s = s.unroll("dense", "j_1_0").vectorize("dense", "j_1_1")
show("Vectors along the columns", s)

s = s.split("dense", "i", 6).reorder("dense", "k", "i_1").unroll("dense", "i_1")
show("Six rows at once, so that each vector loaded is used six times", s)

s = s.parallel("dense", "j_0")
show("The panels shared among threads", s)

print(s)
