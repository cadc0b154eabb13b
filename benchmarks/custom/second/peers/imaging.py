"""Peers of the imaging kernels."""

import cv2
import numpy as np

from ...peers import compiled


def median3x3(image):
    out = np.empty_like(image)
    return {"opencv": lambda: cv2.medianBlur(image, 3, out)}


@compiled
def _integral_image(image, out):
    h, w = image.shape
    above = np.zeros(w, np.int32)
    for y in range(h):
        total = 0
        for x in range(w):
            total += image[y, x]
            out[y, x] = above[x] + total
        above = out[y]
    return out


def integral_image(image):
    out, padded = np.empty(image.shape, "int32"), cv2.integral(image)
    return {
        "opencv": lambda: cv2.integral(image, padded)[1:, 1:],
        "numba": lambda: _integral_image(image, out),
    }


def warp_affine(image, matrix):
    out, size, flags = (
        np.empty_like(image),
        image.shape[1::-1],
        cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
    )
    return {"opencv": lambda: cv2.warpAffine(image, matrix, size, out, flags, cv2.BORDER_REPLICATE)}
