"""Writing into other libraries' tensors: who must hear of it, and when it is refused."""

import copy
import pickle

import numpy as np
import pytest

import tilewright as tw
from tilewright import nd, te, tir, topi
from tilewright.compat.tvm.contrib.dlpack import convert_func


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def tripled(dtype="float32"):
    A = te.placeholder((4,), dtype, "A")
    return A, te.compute((4,), lambda i: A[i] + A[i] + A[i], "B")


def module(dtype="float32"):
    A, B = tripled(dtype)
    return tw.build(te.create_schedule(B.op), [A, B])


def packed_module():
    tw.register_func("sharing.triple", lambda a, b: b.copyfrom(3 * a.numpy()), override=True)
    A = te.placeholder((4,))
    B = te.extern((4,), [A], lambda ins, outs: tir.call_packed("sharing.triple", ins[0], outs[0]))
    return tw.build(te.create_schedule(B.op), [A, B])


def emulated_module():
    A, B = tripled()
    return tw.build(tw.auto_schedule(B, "cuda"), [A, B], "cuda")


def loaded(folder):
    module().export_library(folder / "triple.tar")
    return tw.runtime.load_module(folder / "triple.tar")


def compiled():
    A, B = tripled()
    return tw.compile([A], B)


def converted(torch):
    return convert_func(module(), torch.Tensor, torch.utils.dlpack.to_dlpack)


THREES = np.full(4, 3, "float32")
WRITES = {
    "module": lambda x, y, **_: module()(x, y),
    "function": lambda x, y, **_: module().entry_func(x, y),
    "timing": lambda x, y, **_: module().time_evaluator("default_function", number=1)(x, y),
    "profile": lambda x, y, **_: module().profile(x, y, seconds=0.001),
    "packed": lambda x, y, **_: packed_module()(x, y),
    "loaded": lambda x, y, folder, **_: loaded(folder)(x, y),
    "gpu": lambda x, y, **_: emulated_module()(x, y),
    "gpu wrapped": lambda x, y, **_: emulated_module()(x, nd.from_dlpack(y)),
    "converted": lambda x, y, torch, **_: converted(torch)(x, y),
    "wrapped": lambda x, y, **_: module()(nd.from_dlpack(x), nd.from_dlpack(y)),
    "rewrapped": lambda x, y, **_: module()(x, copy.copy(nd.from_dlpack(nd.from_dlpack(y)))),
    "compile": lambda x, y, **_: compiled()(x.numpy(), out=nd.from_dlpack(y)),
    "topi": lambda x, y, **_: topi.multiply(x, 3.0, out=nd.from_dlpack(y)),
    "copyfrom": lambda x, y, **_: nd.from_dlpack(y).copyfrom(THREES),
    "copyto": lambda x, y, **_: nd.array(THREES).copyto(nd.from_dlpack(y)),
    "assignment": lambda x, y, **_: nd.from_dlpack(y).__setitem__(..., 3),
}


@pytest.mark.parametrize("route", WRITES)
def test_autograd_hears_of_every_write_and_of_no_read(torch, route, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CUDA_EMULATOR", "1")
    weight = torch.ones(4, requires_grad=True)
    for output in (torch.zeros(4), torch.zeros(8)[::2]):
        source = torch.ones(4)
        reads_source, reads_output = (weight * source).sum(), (weight * output).sum()
        WRITES[route](source, output, folder=tmp_path, torch=torch)
        assert output.tolist() == [3] * 4
        reads_source.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            reads_output.backward()


def test_autograd_hears_of_a_call_that_fails_part_way_but_not_of_a_refused_one(torch):
    A, places = te.placeholder((4,)), te.placeholder((4,), "int32")
    B = te.compute((4,), lambda i: A[places[i]])
    gather, output = tw.build(te.create_schedule(B.op), [B, A, places]), torch.zeros(4)
    with pytest.raises(tw.ArgumentError):
        gather(output, THREES, THREES)
    assert output._version == 0
    with pytest.raises(tw.BoundsError):
        gather(output, THREES, np.int32([0, 1, 2, 9]))
    assert output._version > 0


def test_a_copy_of_a_shared_array_is_apart_from_the_tensor(torch):
    tensor = torch.zeros(4)
    shared = nd.from_dlpack(tensor)
    for twin in (copy.deepcopy(shared), pickle.loads(pickle.dumps(shared))):
        twin.copyfrom(THREES)
    assert tensor._version == 0 and not tensor.any()


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_parameter_is_taken_while_gradients_are_off(torch, dtype, mode):
    x, y = (torch.nn.Parameter(torch.ones(4, dtype=getattr(torch, dtype))) for _ in range(2))
    with getattr(torch, mode)():
        module(dtype)(x, y)
        assert topi.add(x, y).tolist() == [4] * 4
        assert np.asarray(nd.from_dlpack(y)).tolist() == [3] * 4
        module(dtype)(x, torch.empty_like(x))
    assert (x._version, y._version) == (0, 1)
    with pytest.raises(tw.ArgumentError, match="gradient"):
        module(dtype)(x, y)


class Unversioned:
    """A producer from before DLPack 1.0, whose capsules cannot say that they are read-only."""

    def __init__(self):
        self.values = np.ones(4, "float32")

    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()

    def __dlpack_device__(self):
        return 1, 0


class Assignable(Unversioned):
    def __setitem__(self, key, value):
        self.values[key] = value


class LikeJax(Assignable):
    __module__ = "jaxlib._jax"


class Copying(Assignable):
    def __dlpack__(self, **options):
        return self.values.__dlpack__(**{**options, "copy": True})


@pytest.mark.parametrize("kind", [Unversioned, LikeJax, Copying])
def test_an_immutable_or_copied_tensor_is_an_input_only(kind):
    tensor, result = kind(), Assignable()
    module()(tensor, result)
    assert result.values.tolist() == [3] * 4
    for write in (
        lambda: module()(THREES, tensor),
        lambda: compiled()(THREES, out=tensor),
        lambda: topi.add(THREES, THREES, out=tensor),
        lambda: nd.from_dlpack(tensor).copyfrom(THREES),
    ):
        with pytest.raises(tw.ArgumentError, match=r"read-only|writable"):
            write()
    assert tensor.values.tolist() == [1] * 4
