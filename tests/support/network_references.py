"""The operators of networks and of detection in NumPy and plain Python, written for clarity."""

import itertools
import math

import numpy as np
import scipy.ndimage
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view


def patches(x, taps, stride, before, after, dilation=1, value=0):
    """(batch, channels, *positions, *taps)."""
    count = len(taps)
    x = np.pad(x, [(0, 0)] * 2 + [(before, after)] * count, constant_values=value)
    view = sliding_window_view(x, [(n - 1) * dilation + 1 for n in taps], range(2, 2 + count))
    return view[:, :, *[np.s_[::stride]] * count, *[np.s_[::dilation]] * count]


def convolve(x, w, stride=1, padding=0, dilation=1):
    count, groups = x.ndim - 2, x.shape[1] // w.shape[1]
    parts = np.split(patches(x, w.shape[2:], stride, padding, padding, dilation), groups, 1)
    axes = [1, *range(-count, 0)]
    sums = [
        np.tensordot(*pair, (axes, axes)) for pair in zip(parts, np.split(w, groups), strict=True)
    ]
    return np.moveaxis(np.concatenate(sums, -1), -1, 1)


def convolve_transposed(x, w, stride, padding, extra, groups=1):
    full = [(n - 1) * stride + k + extra for n, k in zip(x.shape[2:], w.shape[2:], strict=True)]
    result = np.zeros((len(x), w.shape[1] * groups, *full))
    for tap in np.ndindex(w.shape[2:]):
        pairs = zip(np.split(x, groups, 1), np.split(w[:, :, *tap], groups), strict=True)
        place = [
            slice(k, k + n * stride - stride + 1, stride)
            for k, n in zip(tap, x.shape[2:], strict=True)
        ]
        result[:, :, *place] += np.concatenate([np.einsum("nc...,co->no...", *p) for p in pairs], 1)
    return result[:, :, *(slice(padding, n - padding) for n in full)]


def bilinear(plane, *point):
    """Samples of one channel, which take the nearest pixel beyond the border."""
    point = np.array(np.broadcast_arrays(*point))
    return scipy.ndimage.map_coordinates(plane, point, order=1, mode="nearest")


def deformable(x, offset, w, fields):
    """With a stride of 2 and a padding of 1."""
    rows, columns = np.indices(offset.shape[2:]) * 2 - 1
    offset = offset.reshape(len(x), fields, *w.shape[2:], 2, *offset.shape[2:])
    result = np.zeros((len(x), len(w), *rows.shape))
    for n, o, c, i, j in np.ndindex(len(x), *w.shape):
        channel = o // (len(w) * w.shape[1] // x.shape[1]) * w.shape[1] + c
        dy, dx = offset[n, channel * fields // x.shape[1], i, j]
        y, z = rows + i + dy, columns + j + dx
        inside = (y >= 0) & (y < x.shape[2]) & (z >= 0) & (z < x.shape[3])
        result[n, o] += w[o, c, i, j] * bilinear(np.pad(x[n, channel], (0, 1)), y, z) * inside
    return result


def correlation(x, y, compare):
    """Patches of 3, displacements of -2, 0 and 2 within 3, a stride of 2 and a padding of 4."""
    x, y = (patches(each, (9, 9), 2, 4, 4) for each in (x, y))
    moved = (y[..., i : i + 3, j : j + 3] for i in (1, 3, 5) for j in (1, 3, 5))
    return np.stack([compare(x[..., 3:6, 3:6], each).mean((1, 4, 5)) for each in moved], 1)


def adaptive(x, sizes, fold):
    for axis, size in enumerate(sizes, 2):
        n = x.shape[axis]
        cells = (range(i * n // size, math.ceil((i + 1) * n / size)) for i in range(size))
        x = np.stack([fold(x.take(cell, axis), axis) for cell in cells], axis)
    return x


def pool_gradient(grads, x, kind, includes_padding):
    """Windows of 3 with a stride of 2 and a padding of 1."""
    result = np.zeros(x.shape)
    for n, c, i, j in np.ndindex(grads.shape):
        place = n, c, slice(max(2 * i - 1, 0), 2 * i + 2), slice(max(2 * j - 1, 0), 2 * j + 2)
        window = x[place]
        if kind == "max":
            result[place][np.unravel_index(window.argmax(), window.shape)] += grads[n, c, i, j]
        else:
            result[place] += grads[n, c, i, j] / (9 if includes_padding else window.size)
    return result


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def attention(q, k, v, mask=0.0):
    scores = q @ k.mT / np.sqrt(q.shape[-1]) + mask
    is_blind = (scores == -np.inf).all(-1, keepdims=True)
    return np.where(is_blind, 0, scipy.special.softmax(np.where(is_blind, 0, scores), -1) @ v)


def lstm(xs, wi, wh, bi=0, bh=0, h=None, c=0, proj=None, p_i=0, p_f=0, p_o=0, order="IFGO"):
    h, states, sigmoid = (
        np.zeros((xs.shape[1], wh.shape[1])) if h is None else h,
        [],
        scipy.special.expit,
    )
    for x in xs:
        gates = dict(zip(order, np.split(x @ wi.T + h @ wh.T + bi + bh, 4, 1), strict=True))
        c = sigmoid(gates["F"] + p_f * c) * c + sigmoid(gates["I"] + p_i * c) * np.tanh(gates["G"])
        h = sigmoid(gates["O"] + p_o * c) * np.tanh(c)
        h = h if proj is None else h @ proj.T
        states.append((h, c))
    return [np.stack(each) for each in zip(*states, strict=True)]


def roi_align(x, rois, fold, ratio):
    """2 x 3 bins, at a scale of a half."""
    result = np.zeros((len(rois), x.shape[1], 2, 3))
    for r, c, i, j in np.ndindex(result.shape):
        left, top, right, bottom = rois[r, 1:] / 2
        points = []
        for low, size, at in (
            (top, max(bottom - top, 1) / 2, i),
            (left, max(right - left, 1) / 3, j),
        ):
            count = ratio if ratio > 0 else math.ceil(size)
            points.append(low + size * (at + (np.arange(count) + 0.5) / count))
        y, z = np.meshgrid(*points, indexing="ij")
        inside = (y >= -1) & (y <= x.shape[2]) & (z >= -1) & (z <= x.shape[3])
        result[r, c, i, j] = fold(bilinear(x[int(rois[r, 0]), c], y, z) * inside)
    return result


def roi_pool(x, rois):
    result = np.zeros((len(rois), x.shape[1], 2, 3))
    for r, c, i, j in np.ndindex(result.shape):
        left, top, right, bottom = np.trunc(rois[r, 1:] / 2 + np.copysign(0.5, rois[r, 1:])).astype(
            int
        )
        spans = []
        for low, high, at, count in ((top, bottom, i, 2), (left, right, j, 3)):
            size = max(high - low + 1, 1)
            ends = at * size // count, math.ceil((at + 1) * size / count)
            spans.append(slice(*(max(low + each, 0) for each in ends)))
        window = x[int(rois[r, 0]), c, *spans]
        result[r, c, i, j] = window.max() if window.size else 0
    return result


def overlap(a, b):
    (a0, a1), (b0, b1) = (np.sort(np.reshape(each, (2, 2)), 0) for each in (a, b))
    both = (np.minimum(a1, b1) - np.maximum(a0, b0)).clip(0).prod()
    either = (a1 - a0).prod() + (b1 - b0).prod() - both
    return both / either if either > 0 else 0


def by_score(scores, places):
    return sorted(places, key=lambda j: -scores[j])


def greedy(order, clashes, limit=-1):
    kept = []
    for j in order:
        if len(kept) != limit and not any(clashes(k, j) for k in kept):
            kept.append(j)
    return kept


def filled(rows, shape, value=-1):
    result = np.full(shape, value, "float64")
    result[: len(rows)] = np.reshape(rows, (len(rows), *shape[1:]))
    return result


def stacked(results):
    """From a list of results for each image, to a batch for each result."""
    return [np.array(each) for each in zip(*results, strict=True)]


def valid_counts(data):
    masks = (data[..., 1] > 0.25) & (data[..., 0] >= 0)
    return stacked(
        (mask.sum(), filled(boxes[mask], boxes.shape), filled(np.flatnonzero(mask), mask.shape))
        for boxes, mask in zip(data, masks, strict=True)
    )


def suppressed(boxes, count, limit=-1, force=False, top=None, threshold=0.25):
    """The boxes that compete, by score, and those of them that stay."""

    def clashes(k, j):
        competes = boxes[j, 1] > 0 and boxes[k, 0] >= 0 and (force or boxes[k, 0] == boxes[j, 0])
        return competes and overlap(boxes[k, 2:], boxes[j, 2:]) >= threshold

    order = by_score(boxes[:, 1], range(count))[:top]
    kept = greedy([j for j in order if boxes[j, 1] > 0], clashes, limit)
    return order, kept + [j for j in order if boxes[j, 1] <= 0 and len(kept) != limit]


def suppressed_boxes(data, counts, **options):
    result = np.full(data.shape, -1.0)
    for image, boxes in enumerate(data):
        order, kept = suppressed(boxes, counts[image], **options)
        result[image, [order.index(j) for j in kept]] = boxes[kept]
    return result


def detections(boxes, scores, passes, clashes, limit):
    """(image, class, box) for scores of the shape (images, classes, boxes)."""
    return [
        (image, label, j)
        for image, label in np.ndindex(scores.shape[:2])
        for j in greedy(
            by_score(scores[image, label], np.flatnonzero(passes(scores[image, label]))),
            lambda k, j: clashes(overlap(boxes[image, k], boxes[image, j])),
            limit,
        )
    ]


def all_classes(boxes, scores, is_onnx):
    found = detections(boxes, scores, lambda x: x > 0.25, lambda x: x >= 0.25, 3)
    if is_onnx:
        return [filled(found, (scores.size, 3), 0), np.array([len(found)])]
    room, images = scores[0].size, ([x for x in found if x[0] == n] for n in range(len(boxes)))
    return stacked(
        (
            filled([x[1:] for x in own], (room, 2), 0),
            filled([scores[x] for x in own], (room,), 0),
            len(own),
        )
        for own in images
    )


def regular(boxes, scores, most):
    scores, results = scores.mT[:, 1:], []
    found = detections(boxes, scores, lambda x: x >= 0.25, lambda x: x > 0.25, 2)
    for image in range(len(boxes)):
        own = by_score(scores, [x for x in found if x[0] == image])[:most]
        fields = [boxes[image, x[2]] for x in own], [x[1] for x in own], [scores[x] for x in own]
        results.append([*map(filled, fields, [(most, 4), (most,), (most,)], [0] * 3), len(own)])
    return stacked(results)


def priors(x):
    """Sizes of 0.5 and 0.25, ratios of 1 and 4, and a step of 0.2 across."""
    height, width = x.shape[2:]
    halves = np.array([(0.5, 0.5), (0.25, 0.25), (1, 0.25)]) / 2 * (height / width, 1)
    centres = [
        np.array([(j + 0.25) * 0.2, (i + 0.5) / height]) for i, j in np.ndindex(height, width)
    ]
    return np.array([[[*(x - y), *(x + y)] for x, y in itertools.product(centres, halves)]]).clip(
        0, 1
    )


def decoded(scores, moves, anchors, keeps_background=False):
    low, high = anchors[0, :, :2], anchors[0, :, 2:]
    results = []
    for own, move in zip(
        scores[:, not keeps_background :], moves.reshape(len(moves), -1, 4), strict=True
    ):
        centre = (low + high) / 2 + move[:, :2] * 0.1 * (high - low)
        half, is_strong = np.exp(move[:, 2:] * 0.2) * (high - low) / 2, own.max(0) >= 0.7
        corners = np.hstack([centre - half, centre + half]).clip(0, 1)
        rows = np.column_stack([own.argmax(0) * is_strong, own.max(0), corners])
        rows = rows[is_strong | keeps_background]
        results.append((filled(rows, (len(low), 6)), len(rows)))
    return stacked(results)


def proposals(scores, moves, info, is_direct):
    """A stride of 4, ratios of 0.5 and 1, a scale of 2, 20 boxes before and 12 after."""
    rows = []
    for image, (height, width, scale) in enumerate(info):
        boxes, values = [], []
        for y, x, kind in np.ndindex(*scores.shape[2:], 2):
            centre, sides = np.array([x, y]) * 4 + 1.5, np.array([(12, 6), (8, 8)][kind])
            move = moves[image, 4 * kind : 4 * kind + 4, y, x]
            if not is_direct:
                centre, sides, move = centre + move[:2] * sides, np.exp(move[2:]) * sides, 0
            box = np.hstack([centre - (sides - 1) / 2, centre + (sides - 1) / 2]) + move
            box = box.clip(0, [width - 1, height - 1] * 2)
            is_small = (box[2:] - box[:2] + 1 < 3 * scale).any()
            is_bad = is_small or y >= height // 4 or x >= width // 4
            boxes.append(box + is_small * 1.5 * scale * np.array([-1, -1, 1, 1]))
            values.append(-1 if is_bad else scores[image, 2 + kind, y, x])
        whole = np.add(boxes, [0, 0, 1, 1])
        order = by_score(values, range(len(boxes)))[:20]
        kept = greedy(order, lambda k, j: overlap(whole[k], whole[j]) > 0.3)
        rows += [[image, *boxes[kept[n % len(kept)]]] for n in range(12)]
    return np.array(rows)
