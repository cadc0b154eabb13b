"""The dtypes of drawn graphs, and the views of arrays that references compute on."""

import ml_dtypes
import numpy as np

# Each float holds every whole number up to this one.
EXACT = {"float16": 2**11, "bfloat16": 2**8, "float32": 2**24, "float64": 2**50}
DTYPES = {"float32": 14, "float64": 4, "float16": 1.5, "bfloat16": 1.5, "int32": 3, "int8": 2,
          "uint8": 1.5, "int16": 1, "uint16": 1, "uint32": 1, "int64": 1.5, "uint64": 1,
          "bool": 0.7}  # fmt: skip


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def wide(array):
    """For sums: floats do not round, and integers wrap to the same low bits."""
    return array.astype("float64" if array.dtype.name in EXACT else "int64")


def ordered(array):
    """For comparisons, in which a uint64 must not become negative."""
    return array.astype("float64") if array.dtype.name in EXACT else array


def converted(array, dtype):
    """Floats saturate on the way to an integer, and bfloat16 is reached through float32."""
    if dtype == "bfloat16":
        return array.astype("float32").astype(ml_dtypes.bfloat16)
    if array.dtype.name not in EXACT or dtype in EXACT or dtype == "bool":
        return ordered(array).astype(dtype)
    limits, values = np.iinfo(dtype), np.nan_to_num(ordered(array))
    above, below = values >= float(limits.max + 1), values <= float(limits.min)
    result = np.where(above | below, 0, values).astype(dtype)
    least, greatest = np.array([limits.min, limits.max], dtype)
    return np.where(above, greatest, np.where(below, least, result))
