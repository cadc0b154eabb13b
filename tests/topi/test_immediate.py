"""Operators called on arrays."""

import inspect
import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from support.gpus import some_gpu
from support.tensor_case import check
from support.tensor_operator_cases import CASES, CREATION
from tilewright import te, topi
from tilewright.driver.caches import memory_cache
from tilewright.driver.eager import pointwise, tracing
from tilewright.topi.immediate import exported_functions, operators_of
from tilewright.topi.roles import roles


def values(*shape, dtype="float32"):
    return (np.arange(np.prod(shape)) % 23 - 7).reshape(shape).astype(dtype)


def assert_same(got, wanted):
    assert_array_equal(got, wanted, strict=True)


@pytest.fixture
def compilations(monkeypatch):
    made = []

    def counting(*arguments, **keywords):
        made.append(arguments)
        return tw.compile(*arguments, **keywords)

    for module in (pointwise, tracing):
        monkeypatch.setattr(module, "compile", counting)
    return made


def test_every_operator_keeps_its_signature_and_docstring():
    found = {f"{module.__name__}.{name}": each for module, name, each in operators_of(topi)}
    for name in ("add", "nn.relu", "image.resize2d", "sparse.csrmv", "random.uniform"):
        assert f"tilewright.topi.{name}" in found
    for name, operator in found.items():
        assert inspect.signature(operator) == inspect.signature(operator.__wrapped__), name
        assert operator.__doc__ == operator.__wrapped__.__doc__
        assert pickle.loads(pickle.dumps(operator)) is operator


def test_every_exported_function_declares_its_roles_or_is_a_helper():
    undeclared = set(exported_functions(topi)) - set(operators_of(topi))
    helpers = {x for x in undeclared if x[2].__module__.endswith((".utils", ".tag"))}
    assert {(module.__name__, name) for module, name, _ in undeclared - helpers} == {
        ("tilewright.topi.sparse", "placeholder")
    }


@pytest.mark.parametrize("declared", [{"operands": "a b"}, {"operands": "a", "scalars": "a"}])
def test_roles_must_name_each_parameter_at_most_once(declared):
    with pytest.raises(tw.InternalError, match="has no parameter"):
        roles(**declared)(lambda a: a)


def test_tensors_and_plain_numbers_still_give_expressions():
    A = te.placeholder((2, 3))
    assert isinstance(topi.reshape(A, np.array([3, 2])), te.Tensor)
    assert isinstance(topi.concatenate([A, A]), te.Tensor)
    assert isinstance(topi.full((2,), "int32", 1), te.Tensor)
    assert topi.add(1, 2).value == 3


def test_new_shapes_and_new_scalars_need_no_new_kernel(compilations):
    for n, shape in enumerate([(5,), (3, 70), (2, 1, 4, 3), (), (0, 3), (1,)]):
        a = values(*shape, dtype="int16")
        assert_same(topi.multiply(a, n - 2), np.asarray(a * (n - 2)))
    assert len(compilations) == 1
    for left, right in [((4, 5), (5,)), ((2, 3, 40), (1, 40)), ((6, 2, 3), (2, 3))]:
        a, b = values(*left, dtype="int16"), values(*right, dtype="int16")
        assert_same(topi.subtract(a, b), a - b)
    assert len(compilations) == 2


def test_many_short_rows():
    a = values(1 << 17, 3)
    assert_same(topi.add(a, a[1]), a + a[1])


def test_operators_that_move_elements_are_not_taken_for_elementwise_ones():
    a = values(4, 4)
    assert_same(topi.transpose(a), a.T)
    assert_same(topi.flip(a), a[::-1])
    assert_same(topi.strided_slice(a, [0], [2]), a[:2])
    assert_same(topi.expand_dims(a, 2), a[..., None])
    assert_same(topi.broadcast_to(a[:, :1], (2, 4, 3)), np.broadcast_to(a[:, :1], (2, 4, 3)))
    assert_same(topi.full_like(a, 3), np.full_like(a, 3))


@pytest.mark.parametrize(
    ("dtype", "number"),
    [
        ("int8", 100),
        ("int32", 0.5),
        ("float16", 0.1),
        ("float32", 3),
        ("float32", np.float64(0.1)),
        ("uint8", np.int8(-1)),
        ("uint64", 2**63),
        ("bool", 2),
    ],
)
def test_scalars_follow_numpy(dtype, number):
    a = values(9, dtype=dtype)
    assert_same(topi.add(number, a), number + a)


def test_integers_beyond_the_dtype():
    a = values(9, dtype="uint8")
    with pytest.raises(tw.ArgumentError, match=r"add: 300 is outside .* 0 to 255"):
        topi.add(a, 300)
    with pytest.raises(tw.ArgumentError, match="outside"):
        topi.add(values(9), 10**400)
    for bound in (-1, 3, 2**70):
        assert_same(topi.less(a, bound), a < bound)
        assert_same(topi.clip(a, -5, abs(bound)), np.clip(a, 0, min(abs(bound), 255)))


def test_scalars_by_name_and_in_other_roles():
    a = values(9)
    assert_same(topi.subtract(rhs=a, lhs=1), 1 - a)
    assert_same(topi.power(a, 2), a * a)
    assert_allclose(topi.power(a, 3), a**3, rtol=1e-6)
    assert_same(topi.where(a > 0, a, 0.5), np.where(a > 0, a, 0.5))
    assert_same(topi.nn.leaky_relu(a, 0.25), np.where(a > 0, a, a * 0.25))


def test_out_and_in_place():
    a, row = values(6, 8), values(8)
    wanted = a + row
    for out in (np.empty_like(a), np.empty((8, 6), "float32").T, np.empty((6, 16), "f")[:, ::2]):
        assert topi.add(a, row, out=out) is out
        assert_same(out, wanted)
    topi.add(a, row, out=a)
    assert_same(a, wanted)
    topi.add(a, a[0], out=a)  # the operand is overwritten on the way
    assert_same(a, wanted + wanted[0])
    assert_same(topi.add(a.T, a.T), 2 * a.T)
    assert_same(topi.arange(8, out=row), np.arange(8, dtype="float32"))


def test_mistakes_leave_out_as_it_was():
    a, out = values(2, 3), values(3, 2)
    with pytest.raises(
        tw.ArgumentError, match=r"out must be float32\[2, 3\], but is float32\[3, 2"
    ):
        topi.add(a, a, out=out)
    for bad in (np.broadcast_to(a[0], (2, 3)), a.astype("float64"), [a, a], "a"):
        with pytest.raises(tw.ArgumentError):
            topi.add(a, a, out=bad)
    with pytest.raises(tw.ArgumentError, match="not tensors"):
        topi.exp(te.placeholder((3, 2)), out=out)
    with pytest.raises(tw.ExpressionError, match=r"add: the shapes \(2, 3\) and \(3, 2\)"):
        topi.add(a, out, out=out)
    with pytest.raises(tw.ArgumentError, match="add: missing"):
        topi.add(a)
    assert_same(out, values(3, 2))


def test_lists_of_arrays_and_several_results():
    a, b = values(2, 3), values(2, 5)
    assert_same(topi.concatenate([a, b], axis=1), np.concatenate([a, b], 1))
    for got, wanted in zip(topi.split(b, [2], 1), np.split(b, [2], 1), strict=True):
        assert_same(got, wanted)
    matrix = topi.sparse.CSRMatrix(values(2), *(np.int32(x) for x in ([1, 0], [0, 1, 2])), (2, 2))
    assert_allclose(topi.sparse.csrmm(matrix, a), np.array([[0, -7], [-6, 0]]) @ a)


def test_constants_that_are_equal_but_differ():
    a = values(2)
    for fill in (0.0, -0.0, 1):
        assert_same(np.signbit(topi.nn.pad(a, [1], [0], fill)[0]), np.signbit(fill))


def test_own_arrays():
    got = topi.add(tw.nd.array(values(2, 3)), 1)
    assert isinstance(got, tw.nd.NDArray)
    assert topi.add(got, 1, out=got) is got
    assert_same(got.numpy(), values(2, 3) + 2)
    half = tw.nd.empty((3,), "bfloat16").copyfrom(values(3))
    assert_same(np.asarray(topi.add(half, 1)), (values(3) + 1).astype(ml_dtypes.bfloat16))


def test_pytorch():
    torch = pytest.importorskip("torch")
    for dtype in (torch.float32, torch.bfloat16):
        t = torch.arange(6, dtype=dtype).reshape(2, 3)
        torch.testing.assert_close(topi.add(t, 1), t + 1)
        out = torch.empty(3, 2, dtype=dtype)
        assert topi.add(t.T, 1, out=out) is out
        torch.testing.assert_close(out, t.T + 1)
    weight, t = torch.ones(3, requires_grad=True), torch.ones(3)
    with pytest.raises(tw.ArgumentError, match="needs no gradient"):
        topi.add(weight, 1)
    loss = (weight * t).sum()
    topi.add(t, 1, out=t)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_caches_are_bounded(monkeypatch):
    monkeypatch.setattr(memory_cache, "MOST_ENTRIES", 4)
    for n in range(2, 12):
        assert_same(topi.negative(values(n)), -values(n))
    assert len(inspect.getclosurevars(topi.negative).nonlocals["calls"]) == 4
    assert len(pointwise._kernels) <= 4


def test_arrays_on_a_gpu():
    a, row = values(3, 40), values(40)
    with some_gpu() as gpu:
        on_gpu = tw.nd.array(a, gpu)
        total = topi.add(on_gpu, tw.nd.array(row, gpu))
        assert topi.multiply(total, 2, out=total) is total
        assert total.device == gpu
        assert_same(total.numpy(), (a + row) * 2)
        assert_same(topi.sum(on_gpu, 1).numpy(), a.sum(1))
        with pytest.raises(tw.ArgumentError, match=r"the arrays are on cuda.* and the CPU"):
            topi.add(on_gpu, a)
    with tw.Target("cuda"):
        assert_same(topi.subtract(a, 1), a - 1)


@pytest.mark.sweep
@pytest.mark.parametrize("case", [x for x in CASES[::3] if x not in CREATION], ids=lambda x: x.name)
def test_a_third_of_the_tensor_operators(case):
    check(case, lambda inputs, outputs: case.ours, case.dtypes[0], (3, 5, 11))


def test_an_array_may_give_an_attribute():
    a = values(2, 3)
    for axis in (0, 1):
        assert_same(topi.sum(a, axis=np.array([axis])), a.sum(axis))
    assert_same(topi.reshape(a, np.array([3, 2]), out=values(3, 2)), a.reshape(3, 2))


def test_numbers_that_only_some_dtypes_hold():
    small, unsigned = values(3, dtype="int8"), values(3, dtype="uint64")
    assert_same(topi.add(small, 0.1j), small + 0.1j)
    assert_same(topi.full_like(unsigned, 2**64 - 1), np.full_like(unsigned, 2**64 - 1))


def test_a_mask_is_not_silently_dropped():
    with pytest.raises(tw.ArgumentError, match="masked array"):
        topi.sum(np.ma.masked_less(values(3), 0))
