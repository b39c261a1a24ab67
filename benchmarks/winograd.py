"""What Winograd's guard costs on inputs that trip it, beside the direct algorithm."""

import numpy as np
from racing import HERE, bound_call, inputs_of, race, suite
from tables import header, row

import tunewright as tw
from tunewright.explorer.words import duration


def cases(image, filters):
    generator = np.random.default_rng(0)
    is_kept = generator.random(filters.shape) < 0.5
    pixel_sizes = np.exp(5 * generator.standard_normal(image.shape[2:], np.float32))
    return {
        "Normal values": (image, filters),
        "A sparse mask": ((generator.random(image.shape) < 0.002).astype(np.float32), filters),
        "ReLU, half pruned": (np.maximum(image, 0), filters * is_kept),
        "Pixels of all sizes": (image * pixel_sizes, filters),
    }


def main():
    rows = []
    for workload in suite(HERE / "suite.txt"):
        task = tw.Task.parse(workload)
        kernel = tw.build(task)
        if "winograd" not in kernel.config.get("algorithm", ""):
            continue
        image, filters, *rest = inputs_of(task)
        direct = tw.build(task, config={"algorithm": "direct"})
        sides = {"Direct, untuned": bound_call(direct, [image, filters, *rest])}
        for name, arrays in cases(image, filters).items():
            sides[name] = bound_call(kernel, [*arrays, *rest])
        rows.append((image.shape, race(sides, pauses=False)))
    _, first_times = rows[0]
    header("Image", *first_times)
    for shape, times in rows:
        row("×".join(map(str, shape)), *map(duration, times.values()))


if __name__ == "__main__":
    main()
