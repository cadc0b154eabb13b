import pytest

import tilewright as tw
from tilewright import te, tir, topi
from tilewright.driver.tuned.records import computation_of
from tilewright.ir.expr import Checked, index_constant
from tilewright.ir.fingerprint import fingerprint


def _extern(a):
    def body(inputs, outputs):
        builder = tir.ir_builder.create()
        source, target = builder.buffer_ptr(inputs[0]), builder.buffer_ptr(outputs[0])
        with builder.for_range(0, 8, name="i") as i, builder.if_scope(i > 1):
            target[i] = source[i] + 1
        builder.emit(tir.call_extern("int32", "report", outputs[0].access_ptr("w")))
        return builder.get()

    return te.extern((8,), [a], body, dtype="float32")


def _scan(a):
    state = te.placeholder((5, 8))
    first = te.compute((1, 8), lambda _, i: a[i])
    return te.scan(first, te.compute((5, 8), lambda t, i: state[t - 1, i] * a[i]), state, [a])


def _guarded_sum(a):
    k = te.reduce_axis((1, 8))
    return te.compute((te.var("n"),), lambda i: te.sum(te.exp(a[k]), k, where=k < i))


def _scatter(a):
    return te.scatter((4,), (8,), lambda i: i // 2, a, te.sum)


def every_kind():
    """An output of each kind of operation."""
    return [make(te.placeholder((8,))) for make in (_extern, _scan, _guarded_sum, _scatter)]


def test_the_keys_of_stored_tuning_records_never_change():
    stored = ["624d60dd56934383", "b126162a5828a718", "72e3a5069f2116a9", "d40473c06b8de457"]
    assert [computation_of([each], ())[:16] for each in every_kind()] == stored


def test_equal_computations_have_equal_keys():
    first, second = ([fingerprint([each.op]) for each in every_kind()] for _ in range(2))
    assert first == second and len(set(first)) == len(first)


def test_a_kernel_has_one_key_wherever_it_lies_in_a_graph():
    x = te.placeholder((4, 4))
    first = topi.matmul(x, x)
    second = topi.matmul(first, first)
    mixed = topi.matmul(first, x)
    key = fingerprint([first.op], inputs=[x])
    assert fingerprint([second.op], inputs=[first]) == key != fingerprint([second.op], inputs=[x])
    one, other = (fingerprint([mixed.op], inputs=order) for order in ([x, first], [first, x]))
    assert len({key, one, other}) == 3


def test_every_field_enters_the_key():
    size = index_constant(4)
    parts = [
        *(Checked(size, size, message) for message in "ab"),
        *(te.thread_axis(tag, name="t") for tag in ("threadIdx.x", "threadIdx.y")),
        *(tw.Target(text) for text in ("cuda", "cuda -tf32", "llvm")),
        tw.Target("cuda", host="llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1"),
    ]
    assert len({fingerprint([], each) for each in parts}) == len(parts)


def test_requirements_on_sizes_enter_the_key():
    total = te.placeholder((te.var("n"),)) + te.placeholder((te.var("m"),))
    key = fingerprint([total.op])
    total.op.attrs.clear()
    assert fingerprint([total.op]) != key


def test_what_is_not_declared_is_refused():
    op = te.placeholder((4,)).op
    with pytest.raises(tw.InternalError, match="a function cannot be a part of a cache key"):
        fingerprint([op], every_kind)
    op.novelty = 1
    with pytest.raises(tw.InternalError, match="PlaceholderOp has the undeclared attribute 'nov"):
        fingerprint([op])
