"""Plain versions of the operators that NumPy lacks. They share no code with the library."""

import itertools
import math
from fractions import Fraction

import numpy as np


def each(value, count):
    return (value,) * count if isinstance(value, int) else tuple(value)


def padding_pairs(padding, extents, spans, strides):
    if padding == "SAME":
        totals = [
            max((math.ceil(n / s) - 1) * s + e - n, 0) for n, e, s in zip(extents, spans, strides)
        ]
        return [(total // 2, total - total // 2) for total in totals]
    values = each(0 if padding == "VALID" else padding, len(extents))
    return list(zip(values[: len(extents)], values[-len(extents) :]))


def shifted_views(data, sizes, stride, padding, dilation, fill):
    """Each tap, with the view of the padded data that it meets."""
    strides, dilations = each(stride, len(sizes)), each(dilation, len(sizes))
    spans = [(k - 1) * d + 1 for k, d in zip(sizes, dilations)]
    padded = np.pad(
        data,
        [(0, 0), (0, 0), *padding_pairs(padding, data.shape[2:], spans, strides)],
        constant_values=fill,
    )
    for tap in np.ndindex(*sizes):
        cuts = (
            slice(t * d, t * d + n - e + 1, s)
            for t, d, n, e, s in zip(tap, dilations, padded.shape[2:], spans, strides)
        )
        yield tap, padded[:, :, *cuts]


def wide(array):
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)


def conv(data, weight, stride=1, padding=0, dilation=1, groups=1):
    parts = []
    for x, w in zip(np.split(wide(data), groups, 1), np.split(wide(weight), groups)):
        views = shifted_views(x, w.shape[2:], stride, padding, dilation, 0)
        parts.append(sum(np.einsum("nc...,oc->no...", view, w[:, :, *tap]) for tap, view in views))
    return np.concatenate(parts, 1)


def conv_transpose(data, weight, strides=1, padding=0, output_padding=0):
    sizes, extents = weight.shape[2:], data.shape[2:]
    strides, extras = each(strides, len(sizes)), each(output_padding, len(sizes))
    whole = [(n - 1) * s + k + extra for n, s, k, extra in zip(extents, strides, sizes, extras)]
    out = np.zeros((len(data), weight.shape[1], *whole), wide(data).dtype)
    for tap in np.ndindex(*sizes):
        cuts = (slice(t, t + (n - 1) * s + 1, s) for t, n, s in zip(tap, extents, strides))
        out[:, :, *cuts] += np.einsum("nc...,co->no...", wide(data), wide(weight)[:, :, *tap])
    pairs = padding_pairs(padding, extents, sizes, [1] * len(sizes))
    return out[:, :, *(slice(low, n - high) for (low, high), n in zip(pairs, whole))]


def pooled(data, cells, pool_type):
    """`cells` has, for each axis, each window's range and the count that it divides by."""
    out = np.empty((*data.shape[:2], *map(len, cells)), data.dtype)
    for (i, (rows, height)), (j, (columns, width)) in itertools.product(*map(enumerate, cells)):
        window = data[:, :, rows, columns]
        if pool_type == "max":
            out[:, :, i, j] = window.max((2, 3))
        elif data.dtype.kind == "f":
            out[:, :, i, j] = wide(window).sum((2, 3)) / (height * width)
        else:
            out[:, :, i, j] = np.frompyfunc(math.trunc, 1, 1)(
                window.astype(object).sum((2, 3)) * Fraction(1, height * width)
            )
    return out


def pool(
    data, kernel, stride=1, padding=0, pool_type="max", ceil_mode=False, count_include_pad=True
):
    sizes, strides, cells = each(kernel, 2), each(stride, 2), []
    pairs = padding_pairs(padding, data.shape[2:], sizes, strides)
    for n, k, s, (before, after) in zip(data.shape[2:], sizes, strides, pairs):
        count = (math.ceil if ceil_mode else math.floor)((n + before + after - k) / s) + 1
        count -= ceil_mode and (count - 1) * s >= n + before
        starts = [i * s - before for i in range(count)]
        divisors = [
            min(a + k, n + after) - a if count_include_pad else min(a + k, n) - max(a, 0)
            for a in starts
        ]
        cells.append([(slice(max(a, 0), a + k), divisor) for a, divisor in zip(starts, divisors)])
    return pooled(data, cells, pool_type)


def adaptive_pool(data, size, pool_type):
    ends = [
        [(i * n // m, -(-(i + 1) * n // m)) for i in range(m)]
        for n, m in zip(data.shape[2:], each(size, 2))
    ]
    return pooled(data, [[(slice(a, b), b - a) for a, b in axis] for axis in ends], pool_type)


def resize(data, size, method, mode):
    def keys(t):
        return 1.25 * t**3 - 2.25 * t**2 + 1 if t <= 1 else -0.75 * (t**3 - 5 * t**2 + 8 * t - 4)

    def matrix(n, m):
        weights = np.zeros((m, n))
        for i in range(m):
            p = {
                "half_pixel": Fraction((2 * i + 1) * n - m, 2 * m),
                "asymmetric": Fraction(i * n, m),
                "align_corners": Fraction(i * (n - 1), max(m - 1, 1)),
            }[mode]
            low = math.floor(p)
            taps = {
                "nearest_neighbor": {
                    low if mode == "asymmetric" else math.floor(p + Fraction(1, 2)): 1
                },
                "bilinear": {j: 1 - abs(p - j) for j in (low, low + 1)},
                "bicubic": {j: keys(abs(p - j)) for j in range(low - 1, low + 3)},
            }[method]
            for j, weight in taps.items():
                weights[i, min(max(j, 0), n - 1)] += weight
        return weights

    return (
        matrix(data.shape[2], size[0]) @ data.astype(np.float64) @ matrix(data.shape[3], size[1]).T
    )


def crop_and_resize(data, boxes, box_indices, size, method, outside):
    out = np.full((len(boxes), data.shape[1], *size), outside, np.float64)
    for r, i, j in np.ndindex(len(boxes), *size):
        if np.isnan(boxes[r]).any():
            continue
        y1, x1, y2, x2 = (Fraction(float(value)) for value in boxes[r])
        image = wide(data[np.clip(box_indices[r], 0, len(data) - 1)])
        y, x = (
            (n - 1) * (a + (b - a) * (Fraction(k, m - 1) if m > 1 else Fraction(1, 2)))
            for n, a, b, k, m in zip(image.shape[1:], (y1, x1), (y2, x2), (i, j), size)
        )
        if not (0 <= y <= image.shape[1] - 1 and 0 <= x <= image.shape[2] - 1):
            continue
        if method == "nearest_neighbor":
            out[r, :, i, j] = image[
                :, math.floor(y + Fraction(1, 2)), math.floor(x + Fraction(1, 2))
            ]
        else:
            corners = itertools.product(
                {math.floor(y), math.ceil(y)}, {math.floor(x), math.ceil(x)}
            )
            out[r, :, i, j] = sum(
                image[:, a, b] * float((1 - abs(y - a)) * (1 - abs(x - b))) for a, b in corners
            )
    return out


def argsort(data, axis, ascending):
    """Stable in both directions, with NaN as the largest value."""
    if ascending:
        return np.argsort(data, axis, kind="stable")
    return (
        data.shape[axis] - 1 - np.flip(np.argsort(np.flip(data, axis), axis, kind="stable"), axis)
    )
