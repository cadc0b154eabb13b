"""Vector loads and stores of every shape, on arrays that end at a page which faults."""

import itertools

import numpy as np
import pytest

from support.backend_kernels import (
    AVX2,
    AVX512,
    NEON,
    buffer,
    compiled,
    fenced,
    index,
    kernel,
    loop,
    ramp,
    vector,
)
from tilewright.backends.cpu.compile import compile_functions, source_text
from tilewright.ir.dtype import INDEX
from tilewright.ir.expr import TRUE, ZERO, Apply, Load, Var, apply, broadcast, constant
from tilewright.ir.semantics import COMPARISONS
from tilewright.ir.statement import Block, If, Prefetch, Store

SIZE = 160
MASKS = ["none", "constant", "scalar", "vector"]


def access_kernel(dtype, lanes):
    """Case n copies from `source` at its offsets to `loaded`, and from `values` to `stored`."""
    source, stored = buffer("source", dtype, SIZE), buffer("stored", dtype, SIZE)
    values, loaded = buffer("values", dtype, lanes), buffer("loaded", dtype, lanes)
    flags, given = buffer("flags", "bool", lanes), buffer("given", "index", lanes)
    case, base, two, whole = Var("case"), Var("base"), Var("two"), ramp(0, 1, lanes)
    lane = np.arange(lanes)
    patterns = [(ramp(base, stride, lanes), lane * stride) for stride in (1, 2, 3, -1, 0, 9)]
    irregular = lane // 2 * 3 % 7
    patterns += [
        (broadcast(base, lanes) + vector(INDEX, irregular.tolist()), irregular),
        (ramp(base, two, lanes), lane * 2),
        (Load(given, [whole]), irregular),
    ]
    masks = {
        "none": TRUE,
        "constant": vector("bool", constant_mask(lanes).tolist()),
        "scalar": Load(flags, [ZERO]),
        "vector": Load(flags, [whole]),
    }
    cases, branches = [], []
    for (place, offsets), kind in itertools.product(patterns, MASKS):
        load = Store(loaded, (whole,), Load(source, [place], masks[kind]))
        store = Store(stored, (place,), Load(values, [whole]), masks[kind])
        branches.append(If(apply("eq", case, index(len(cases))), Block((load, store))))
        cases.append((offsets, kind))
    parameters = [case, base, two, flags, given, source, values, loaded, stored]
    return kernel(parameters, *branches), cases


def constant_mask(lanes):
    return ~np.isin(np.arange(lanes), [0, 5, lanes - 1])


@pytest.mark.parametrize(
    ("dtype", "lanes", "target"),
    [
        ("float32", 8, AVX2),
        ("float64", 3, AVX2),
        ("bool", 4, AVX2),
        ("int8", 17, AVX2),
        ("int32", 7, AVX512),
        ("float16", 4, NEON),
    ],
)
def test_accesses_touch_only_their_active_lanes(dtype, lanes, target):
    function, cases = access_kernel(dtype, lanes)
    run, random = compiled(function, target), np.random.default_rng(0)
    data = (random.integers(0, 2 if dtype == "bool" else 999, SIZE)).astype(dtype)
    values = data[::-1][:lanes].copy()
    tried = [
        np.ones(lanes, bool),
        np.zeros(lanes, bool),
        np.arange(lanes) < 2,
        constant_mask(lanes),
    ]
    for at_end in (False, True):
        source, stored = fenced(data, at_end), fenced(data, at_end)
        for (case, (offsets, kind)), flags in itertools.product(enumerate(cases), tried):
            active = {"none": tried[0], "constant": tried[3], "vector": flags}.get(kind)
            active = np.full(lanes, flags[0]) if active is None else active
            base = -SIZE
            if active.any():
                base = SIZE - 1 - offsets[active].max() if at_end else -offsets[active].min()
            loaded, want, stored[:] = np.ones(lanes, dtype), data.copy(), data
            run(case, int(base), 2, flags, base + offsets, source, values, loaded, stored)
            for lane in np.flatnonzero(active):
                want[base + offsets[lane]] = values[lane]
            assert stored.tolist() == want.tolist(), (offsets, kind, flags)
            read = [data[base + at] if on else 0 for at, on in zip(offsets, active, strict=True)]
            assert loaded.tolist() == read, (offsets, kind, flags)


@pytest.mark.parametrize("target", [AVX512, NEON])
def test_accesses_compile_for_other_machines(target):
    function, _ = access_kernel("float32", 16 if target == AVX512 else 4)
    assert ("zmm" if target == AVX512 else ".4s") in source_text([function], target, "asm")


def test_comparisons_of_index_vectors():
    base, limit, out = Var("base"), Var("limit"), buffer("out", "bool", 6 * 8)
    lanes = ramp(base, -3, 8) * 2
    stores = [
        Store(out, (ramp(8 * row, 1, 8),), apply(name, lanes, broadcast(limit, 8)))
        for row, name in enumerate(COMPARISONS)
    ]
    run, result = compiled(kernel([base, limit, out], *stores)), np.zeros(48, bool)
    for start, bound in itertools.product([0, 2**40], [*range(-45, 4), 2**32, -(2**32), 2**41 - 6]):
        run(start, bound, result)
        want = [compare((start - 3 * np.arange(8)) * 2, bound) for compare in COMPARISONS.values()]
        assert result.tolist() == np.ravel(want).tolist()


def test_a_masked_tile_stays_in_registers():
    count, data, tile = Var("count"), buffer("data", "float32", 8), buffer("tile", "float32", 8)
    whole = ramp(0, 1, 8)
    mask = apply("lt", whole, broadcast(count, 8))
    function = kernel(
        [count, data],
        Store(tile, (whole,), Load(data, [whole])),
        Store(tile, (whole,), Load(tile, [whole], mask) + 1.0, mask),
        Store(data, (whole,), Load(tile, [whole])),
        scratch=[tile],
    )
    module, values = compile_functions([function], "llvm"), np.zeros(8, "float32")
    module(3, values)
    assert values.tolist() == [1, 1, 1, 0, 0, 0, 0, 0]
    assert "alloca" not in module.get_source("ll")


def test_streaming_stores_at_any_alignment():
    out = buffer("out", "float32", 256)

    def row(i):
        store = Store(out, (ramp(i * 8, 1, 8),), constant(out.dtype.with_lanes(8), 2), TRUE, True)
        return Block((Prefetch(out, (i * 100000,), for_writing=True), store))

    function = kernel([out], loop(32, row, "parallel"))
    run = compile_functions([function], "llvm")
    for start in range(4):
        values = np.zeros(260, "float32")
        run(values[start : start + 256])
        assert values.tolist() == [0] * start + [2] * 256 + [0] * (4 - start)
    assembly = source_text([function], AVX2, "asm")
    assert "movntps" in assembly and "sfence" in assembly and "prefetch" in assembly


@pytest.mark.parametrize("lanes", [3, 7])
def test_three_bytes_narrowed_from_64_bits_are_stored_on_neon(lanes):
    source, out = buffer("source", "int64", 8), buffer("out", "int8", 8)
    place, mask = ramp(0, 1, lanes), apply("lt", ramp(0, 1, lanes), broadcast(index(3), lanes))
    narrowed = Apply("cast", out.dtype.with_lanes(lanes), Load(source, [place]))
    function = kernel([source, out], Store(out, (place,), narrowed, mask))
    compile_functions([function], NEON)
    values, result = np.arange(8) * 1001, np.zeros(8, "int8")
    compiled(function, NEON)(values, result)
    assert result.tolist() == [*values[:3].astype("int8"), 0, 0, 0, 0, 0]
