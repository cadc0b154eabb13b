"""Random views of arrays, on which a kernel must give the bits that it gives on copies."""

import ctypes
import mmap

import numpy as np
from numpy.lib.stride_tricks import as_strided

_libc = ctypes.CDLL(None)


def protect(memory, first_page, count, access):
    start = memory.ctypes.data + first_page * mmap.PAGESIZE
    assert not _libc.mprotect(
        ctypes.c_void_p(start), ctypes.c_size_t(count * mmap.PAGESIZE), access
    )


def guarded(count, dtype, at_end):
    """An array with one end against a page that faults."""
    size = count * np.dtype(dtype).itemsize
    pages = -(-size // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), "u1")
    for page in (0, pages + 1):
        protect(memory, page, 1, 0)
    inside = memory[mmap.PAGESIZE : (pages + 1) * mmap.PAGESIZE]
    return (inside[len(inside) - size :] if at_end else inside[:size]).view(dtype)


def random_view(random, shape, dtype, is_output=False):
    """A view, and all the memory from its lowest element to its highest."""
    steps, reach = [0] * len(shape), int(random.choice([1, 1, 1, 2, 3, 4, 7, 19]))
    order = random.permutation(len(shape)) if random.random() < 0.4 else range(len(shape))
    for place in reversed(order):
        kind = "plain" if is_output else random.choice(["plain"] * 8 + ["repeated", "sliding"])
        steps[place] = {"plain": reach, "repeated": 0, "sliding": 1}[kind]
        if kind == "plain":
            reach = reach * max(shape[place], 1) + int(random.choice([0, 0, 1, 5, 64]))
    lengths = [step * max(extent - 1, 0) for step, extent in zip(steps, shape, strict=True)]
    memory = guarded(sum(lengths) + 1, dtype, random.random() < 0.5)
    is_float = memory.dtype.kind == "f"
    memory[...] = random.random(len(memory)) if is_float else random.integers(0, 100, len(memory))
    view = as_strided(memory, shape, [step * memory.itemsize for step in steps])
    return view[(*(slice(None, None, random.choice([1, 1, 1, -1])) for _ in shape), ...)], memory


def check_views(random, kernel, forms, reference=None):
    """`forms` has the shape and dtype of each input. Nothing around the output may change."""
    views = [random_view(random, *form)[0] for form in forms]
    expected = kernel(*(np.array(each, order="C") for each in views))
    if reference is not None:
        np.testing.assert_allclose(expected, reference(*views), rtol=1e-4, atol=1e-6)
    out, memory = random_view(random, expected.shape, expected.dtype, is_output=True)
    before, old = memory.copy(), out.copy()
    for _ in range(2):  # through Python, and then through the gate
        out[...] = old
        kernel(*views, out=out)
        assert out.tobytes() == expected.tobytes(), [x.strides for x in (*views, out)]
    out[...] = old
    assert memory.tobytes() == before.tobytes(), "the kernel wrote between the elements"
