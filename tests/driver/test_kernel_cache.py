import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support.evaluation import ints
from support.schedules import Blur
from tilewright import te, tir
from tilewright.driver.caches import kernel_cache
from tilewright.ir.fingerprint import Fingerprints, fingerprint
from tilewright.ir.target import as_target


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def compilations(monkeypatch):
    """A list that grows by one each time that the backend runs."""
    driver, calls = sys.modules[tw.build.__module__], []
    original = driver._compile
    monkeypatch.setattr(driver, "_compile", lambda *given: calls.append(1) or original(*given))
    return calls


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def built_blur(**options):
    e = Blur()
    e.s[e.Q].vectorize(e.j)
    kernel, out = tw.build(e.s, e.arguments, **options), np.zeros_like(e.want)
    kernel(*e.inputs, out)
    assert_array_equal(out, e.want)
    return e, kernel


SECOND_PROCESS = """
import sys
import numpy as np
import tilewright as tw
from tilewright import te
A = te.placeholder((4,), "int32", "A")
B = te.compute((4,), lambda i: A[i] * 7, "B")
out = np.zeros(4, "int32")
tw.build(te.create_schedule(B.op), [A, B])(np.arange(4, dtype="int32"), out)
print(out, "tilewright.lower.pipeline" in sys.modules)
"""


def test_a_second_process_does_not_load_the_compiler():
    command = [sys.executable, "-c", SECOND_PROCESS]
    outputs = [subprocess.check_output(command, text=True).strip() for _ in range(2)]
    assert outputs == ["[ 0  7 14 21] True", "[ 0  7 14 21] False"]


def test_get_source_after_a_hit_shows_the_schedule_as_it_was_built(compilations):
    source = built_blur()[1].get_source("asm")
    e, kernel = built_blur()
    assert len(compilations) == 1
    e.s[e.P].compute_inline()
    assert kernel.get_source("asm") == source


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-9], lambda x: x[::-1]])
def test_a_damaged_entry_costs_one_compilation(folder, compilations, damage):
    built_blur()
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    built_blur()
    built_blur()
    assert len(compilations) == 2


@pytest.mark.parametrize("fault", ["read-only", "a file"])
def test_a_folder_that_cannot_be_written_costs_only_compilations(folder, monkeypatch, fault):
    if fault == "a file":
        (folder / "kernels").touch()
    else:
        # Permissions do not stop root, as which tests often run.
        def refuse(*_, **__):
            raise PermissionError(os.strerror(13))

        monkeypatch.setattr(Path, "mkdir", refuse)
    built_blur()
    assert not any(path.stat().st_size for path in entries(folder))


def test_the_cache_can_be_turned_off(folder):
    built_blur(cache=False)
    assert not entries(folder)


def test_a_message_quotes_the_line_of_its_own_program():
    A = te.placeholder((2,), "int32", "A")
    first = te.compute((2,), lambda i: A[A[i]], "B")
    second = te.compute((2,), lambda i: A[A[i]], "B")
    for B in (first, second):
        kernel = tw.build(te.create_schedule(B.op), [A, B])
        with pytest.raises(tw.BoundsError, match=f"py:{B.op.location.line}"):
            kernel(ints(2, low=5), np.zeros(2, "int32"))


def program(shape=(8,), dtype="float32", body=None, factor=2, swap=False, **options):
    """The key of a small program."""
    A, B = te.placeholder(shape, dtype, "A"), te.placeholder(shape, dtype, "B")
    C = te.compute(shape, lambda i: (body or (lambda A, B, i: A[i] - B[i]))(A, B, i), "C")
    s = te.create_schedule(C.op)
    s[C].split(C.op.axis[0], factor, tail=options.get("tail", "auto"))
    target = as_target(options.get("target"))
    return kernel_cache._keys(
        s, Fingerprints(s.outputs), [[B, A, C] if swap else [A, B, C]], target
    )[0]


def reduction(reducer=te.sum, begin=0, **options):
    def body(A, B, i):
        k = te.reduce_axis((begin, begin + 4), "k")
        return reducer(A[k], k, **{name: value(k) for name, value in options.items()})

    return body


def test_different_programs_never_share_a_key():
    product = te.comm_reducer(lambda x, y: x * y, lambda dtype: tir.const(1, dtype), name="sum")
    bodies = [
        lambda A, B, i: B[i] - A[i],
        lambda A, B, i: A[i] - A[i],
        lambda A, B, i: A[i] + B[i],
        lambda A, B, i: A[7 - i] - B[i],
        lambda A, B, i: A[i] * 0.0,
        lambda A, B, i: A[i] * -0.0,
        lambda A, B, i: A[i] * 1.0000001,
        lambda A, B, i: A[i] * 1.0000002,
        lambda A, B, i: tir.call_pure_extern("float32", "sinf", A[i]),
        lambda A, B, i: tir.call_pure_extern("float32", "cosf", A[i]),
        reduction(),
        reduction(te.max),
        reduction(product),
        reduction(begin=1),
        reduction(where=lambda k: k > 1),
        reduction(init=lambda k: 1.0),
    ]
    keys = [
        program(),
        program(shape=(9,)),
        program(shape=(te.var("n"),)),
        program(shape=(te.size_var("n"),)),
        program(dtype="int32"),
        program(factor=4),
        program(tail="shift"),
        program(swap=True),
        program(target="llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1"),
        *(program(body=body) for body in bodies),
    ]
    assert len(set(keys)) == len(keys)
    assert program() == keys[0]


def test_variables_of_one_name_are_told_apart():
    def digest(same):
        n = te.var("n")
        A = te.placeholder((n, n if same else te.var("n")))
        return fingerprint([te.compute(A.shape, lambda i, j: A[i, j]).op], None, with_names=True)

    assert digest(True) == digest(True) != digest(False)


def test_each_option_of_build_has_its_own_entry(folder):
    for options in ({}, {"name": "other"}, {"check_bounds": False}, {}):
        built_blur(**options)
    assert len(entries(folder)) == 3
