"""TVM's per-target schedules and operators."""

import importlib
import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import correlate

import tilewright as tw
from support.commands import python, succeeded
from tilewright import te, topi
from tilewright.compat.tvm.topi import schedules
from tilewright.compat.tvm.topi.names import FILES, MEANINGS, VENDORS, Refusal


def test_a_tutorial_convolution():
    data, kernel = te.placeholder((1, 2, 9, 9)), te.placeholder((1, 2, 3, 3))
    with tw.target.Target("llvm"):
        out = topi.nn.relu(topi.x86.conv2d_nchw(data, kernel, 1, 0, 1, "float32"))
        built = tw.build(topi.x86.schedule_conv2d_nchw([out]), [data, kernel, out])
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, "float32") for shape in ((1, 2, 9, 9), (1, 2, 3, 3)))
    built(x, w, got := np.empty((1, 1, 7, 7), "float32"))
    assert_allclose(got, np.maximum(correlate(x, w, "valid"), 0), atol=1e-5)


def test_schedules_honour_the_enclosing_target(monkeypatch):
    monkeypatch.setattr(schedules, "auto_schedule", lambda outs, target: target)
    out = topi.exp(te.placeholder((4,)))

    def targets():
        return [x.schedule_pool(out, "NCHW") for x in (topi.generic, topi.x86, topi.cuda)]

    assert [each.kind.name for each in targets()] == ["llvm", "llvm", "cuda"]
    with tw.Target("llvm -mtriple=aarch64-linux-gnu") as arm:
        assert [each is arm for each in targets()] == [True, True, False]
    with tw.Target("cuda -arch=sm_90") as gpu:
        assert [each is gpu for each in targets()] == [True, False, True]


def test_every_name_in_the_table_works_or_says_why_not():
    for package, meanings in MEANINGS.items():
        module = importlib.import_module(f"tilewright.{package}")
        for name in meanings:
            value = getattr(module, name)
            if isinstance(value, Refusal):
                with pytest.raises(tw.Error, match=f"not offer tvm.{package}.{name}, which is"):
                    value(te.placeholder((1,)))
            else:
                assert callable(value) or name.isupper() or name in ("logger", "nn", "tag", "utils")
    with pytest.raises(tw.Error, match="a part of Relay"):
        topi.nn.conv2d_legalize.register("cpu")


def test_a_file_offers_the_names_of_its_package_and_hides_none():
    for path, files in FILES.items():
        package = importlib.import_module(f"tilewright.{path}")
        before = {name: getattr(package, name) for name in package.__all__}
        for file in files:
            module = importlib.import_module(f"tilewright.{path}.{file}")
            assert hasattr(package, file.rpartition(".")[2])
            assert hasattr(module, package.__all__[-1])
        assert before == {name: getattr(package, name) for name in package.__all__}
    for name in ("one_hot", "take", "unravel_index", "where", "shape", "matmul", "reshape"):
        assert inspect.unwrap(getattr(topi.transform, name)) is inspect.unwrap(getattr(topi, name))


IMPORTS = """
import tilewright
tilewright.compat.install()
from tvm.topi.vision.rcnn.proposal import proposal
from tvm.topi.cuda.ssd.multibox import multibox_prior
from tvm.topi.cuda.sort import sort_by_key
from tvm.topi.testing.dense import dense
from tvm.topi.nn.conv2d import _get_workload, conv2d
from topi.arm_cpu.mprofile.dsp.micro_kernel.gemm import intrin_gemm_MxKxN
from tvm.topi.transform import *
from tvm.topi.mali import *
from tvm import topi
assert topi.vision.proposal is proposal is topi.vision.rcnn.proposal and callable(proposal)
assert all(map(callable, [topi.cuda.sort, topi.testing.dense, topi.nn.conv2d, schedule_dense]))
assert trilu is topi.trilu and "schedule_pool" in dir(topi.hls)
"""


def test_imports_through_tvms_files():
    succeeded(python("-c", IMPORTS))


@pytest.mark.parametrize("vendor", sorted(VENDORS.keys() - {"cpp", "cuda", "gpu"}))
def test_any_vendors_schedule_builds_for_the_target_in_effect(vendor):
    out = (source := te.placeholder((5,))) + 1
    with tw.Target("llvm"):
        built = tw.build(getattr(topi, vendor).schedule_injective(out), [source, out])
    built(np.arange(5, dtype="float32"), got := np.empty(5, "float32"))
    assert got.tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("vendor", "target"), [("x86", "llvm"), ("cuda", "cuda")])
def test_one_stage_of_an_existing_schedule(vendor, target, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CUDA_EMULATOR", "1")
    out = te.compute((3, 100), lambda i, j: i * 100 + j)
    s = getattr(topi, vendor).schedule_injective_from_existing(te.create_schedule(out.op), out)
    tw.build(s, [out], target)(got := tw.nd.empty(out.shape, out.dtype, tw.device(target)))
    assert got.numpy().ravel().tolist() == list(range(300))


def evaluated(operator, *arrays):
    tensors = [te.placeholder(each.shape, str(each.dtype)) for each in arrays]
    return tw.evaluate(tensors, operator(*tensors))(*arrays)


def integers(*shape):
    return np.random.default_rng(0).integers(-99, 99, shape, "int8")


def blocked(array, block):
    """NCHW as NCHWc."""
    return np.moveaxis(array.reshape(len(array), -1, block, *array.shape[2:]), 2, -1)


@pytest.mark.parametrize("groups", [1, 2])
def test_convolutions_in_blocks(groups):
    data, kernel = integers(1, 16, 5, 4), integers(8, 16 // groups, 3, 2)
    wanted = topi.testing.conv2d_nchw_python(data, kernel, 2, 1, groups)
    parts = kernel.reshape(2, 4, -1, 2, 4, 3, 2)  # O, o, I, a block of 8 in two words, H, W
    words = np.einsum("OoIiwHW->OIHWiow", parts)
    blocks = np.einsum("OoIiwHW->OIHWiwo", parts).reshape(2, -1, 3, 2, 8, 4)
    for operator, weights in ((topi.nn.conv2d_NCHWc, blocks), (topi.x86.conv2d_NCHWc_int8, words)):
        settings = 2, 1, 1, "NCHW8c", "NCHW4c", "int32"
        got = evaluated(lambda *x: operator(*x, *settings), blocked(data, 8), weights)
        assert_array_equal(got, blocked(wanted, 4))
    for_cuda = np.einsum("OoIiHW->OIHWoi", kernel.reshape(2, 4, -1, 4, 3, 2))
    for operands in ((data, kernel), (blocked(data, 4), for_cuda)):
        got = evaluated(
            lambda *x: topi.cuda.group_conv2d_NCHWc_int8(*x, 2, 1, 1, groups), *operands
        )
        assert_array_equal(
            evaluated(lambda x: topi.nn.unpack_NCHWc_to_nchw(x, "int32"), got), wanted
        )


def test_other_operators_in_blocks():
    data, kernel, scale = (
        np.float32(integers(*x)) for x in ((1, 2, 5, 4, 3), (2, 1, 3, 3, 1, 3), (2, 3))
    )
    got = evaluated(lambda *x: topi.x86.depthwise_conv2d_NCHWc(*x, 1, 1, 1, "", ""), data, kernel)
    assert_array_equal(got, topi.testing.depthwise_conv2d_python_nchwc(data, kernel, 1, 1))
    got = evaluated(topi.nn.scale_shift_nchwc, data, scale, -scale)
    assert_array_equal(got, (data - 1) * scale[:, None, None])
    rows, weights = integers(3, 8), integers(32, 8)
    wanted = rows.astype(int) @ weights.T
    got = evaluated(topi.x86.dense_int8, rows, weights.reshape(2, 16, 2, 4).swapaxes(1, 2))
    assert_array_equal(got, wanted)
    for given in (weights, weights.reshape(8, 4, 8).swapaxes(1, 2)):
        assert_array_equal(evaluated(topi.x86.dense_pack, *map(np.float32, (rows, given))), wanted)


def test_cudas_scans_and_sorts():
    data, other = integers(2, 3, 5)
    totals = data.cumsum(0)
    before, total = evaluated(lambda x: topi.cuda.exclusive_scan(x, 0, True, "int32"), data)
    assert_array_equal([*before, total], [0 * total, *totals])
    assert_array_equal(evaluated(lambda x: topi.cuda.inclusive_scan(x, 0, "int32"), data), totals)
    order = data.argsort(0, kind="stable")
    assert_array_equal(evaluated(lambda x: topi.cuda.argsort(x, 0), data), order)
    got = evaluated(lambda *x: topi.cuda.sort_by_key(*x, 0), data, other)
    assert_array_equal(got, [np.take_along_axis(each, order, 0) for each in (data, other)])


def test_helpers_for_shapes():
    utils, of_nn = topi.utils, topi.nn.utils
    assert [utils.nchw_pack_layout(x) for x in ("NCHW1n16c", "NCHW16c")] == [True, False]
    assert [utils.nchw_xc_layout(x) for x in ("NCHW1n16c", "NCHW16c")] == [False, True]
    assert utils.get_shape((1, 3, 8, 9), "NCHW", "NHWC") == (1, 8, 9, 3)
    assert utils.get_shape((2, 3, 16, 8), "OI16i8o", "O8oI16i") == (2, 8, 3, 16)
    assert [utils.get_max_power2_factor(48, most) for most in (None, 7, 99)] == [16, 4, 16]
    assert utils.swap([1, 2, 3], 0) == [3, 2, 1] and utils.is_empty_shape((2, 0))
    assert utils.is_dynamic_shape((te.size_var("n"),)) and not utils.is_dynamic_shape((2,))
    with tw.Target("cuda"):
        assert utils.is_target(["rocm", "gpu"]) and not utils.is_target("cpu")
    assert of_nn.get_pad_tuple_generic("SAME", (4, 3)) == [[2, 1], [1, 1]]
    assert of_nn.get_pad_tuple1d("SAME", 4) == (2, 1)
    data, kernel = te.placeholder((1, 1, 9, 9)), te.placeholder((1, 1, 3, 3))
    assert of_nn.infer_pad(data, topi.nn.pad(data, [0, 0, 1, 2])) == (1, 2)
    assert of_nn.infer_stride(data, kernel, topi.nn.conv2d(data, kernel, (2, 3), 0, 1)) == (2, 3)
    assert topi.sparse.utils.random_bsr_matrix(8, 6, 2, 3, 0.3, "float32").data.shape == (3, 2, 3)


def test_a_program_can_ask_what_is_there():
    from tilewright.contrib import cudnn, thrust

    assert not cudnn.exists() and not thrust.can_use_thrust(tw.Target("cuda"), "sort")
    with pytest.raises(tw.Error, match="conv_forward, which is a call into a vendor's library"):
        cudnn.conv_forward()
    assert not tw.testing.requires_arm_dot.is_met()
    assert topi.random.threefry_test_wrapping("llvm", tw.cpu())


def test_a_depthwise_convolution_with_its_dtype_where_the_layout_now_is():
    data, kernel = integers(1, 4, 4, 2), integers(3, 3, 2, 1)
    got = evaluated(lambda *x: topi.nn.depthwise_conv2d_nhwc(*x, 1, 0, 1, "int32"), data, kernel)
    assert_array_equal(got, topi.testing.depthwise_conv2d_python_nhwc(data, kernel, 1, 0))
