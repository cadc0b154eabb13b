"""`topi.testing` and `topi` are written apart, so each checks the other."""

import numpy as np
import pytest

import tilewright as tvm
from tilewright import te, topi
from tilewright.contrib import nvcc
from tilewright.topi import nn, testing

IMAGE = (2, 4, 7, 6)
PICKS = np.int32([[2, 0], [1, 1]])
REGIONS = np.float32([[1, 0.3, 1.1, 9.2, 12.4], [0, -3.3, 4.2, 4.4, 18.6]])
VARIANCES = np.float32([0.5, 1, 2, 3])

# The reference, the operator, and the shapes or the values of their inputs.
CASES = {
    "conv2d_nchw": (
        lambda a, w: testing.conv2d_nchw_python(a, w, (2, 1), (1, 0, 2, 1), groups=2),
        lambda a, w: nn.group_conv2d_nchw(a, w, (2, 1), (1, 0, 2, 1), 1, 2),
        [IMAGE, (6, 2, 3, 2)],
    ),
    "conv2d_hwcn": (
        lambda a, w: testing.conv2d_hwcn_python(a, w, 2, "SAME"),
        lambda a, w: nn.conv2d_hwcn(a, w, 2, "SAME", 1),
        [(7, 6, 4, 2), (3, 2, 4, 5)],
    ),
    "conv3d_ndhwc": (
        lambda a, w: testing.conv3d_ndhwc_python(a, w, 1, (1, 0, 2)),
        lambda a, w: nn.conv3d_ndhwc(a, w, 1, (1, 0, 2), 1, 1),
        [(1, 3, 4, 5, 2), (2, 3, 2, 2, 3)],
    ),
    "conv1d": (
        lambda a, w: testing.conv1d_ncw_python(a, w, 2, (1, 2), 2),
        lambda a, w: nn.conv1d_ncw(a, w, 2, (1, 2), 2),
        [(2, 3, 9), (4, 3, 3)],
    ),
    "depthwise": (
        lambda a, w: testing.depthwise_conv2d_python_nhwc(a, w, 1, "SAME"),
        lambda a, w: nn.depthwise_conv2d_nhwc(a, w, 1, "SAME", 1),
        [(2, 7, 6, 4), (3, 2, 4, 2)],
    ),
    "transposed": (
        lambda a, w: testing.conv2d_transpose_nchw_python(a, w, 2, (1, 0, 2, 0), (1, 0)),
        lambda a, w: nn.conv2d_transpose_nchw(a, w, (2, 2), (1, 0, 2, 0), "float32", (1, 0)),
        [IMAGE, (4, 5, 3, 2)],
    ),
    "dense": (
        lambda a, w, b: testing.dense(a, w, b, True, True),
        lambda a, w, b: nn.relu(nn.dense(a, w, b)),
        [(3, 4), (5, 4), (5,)],
    ),
    "softmax": (testing.softmax_python, nn.softmax, [(3, 4)]),
    "log_softmax": (testing.log_softmax_python, nn.log_softmax, [(3, 4)]),
    "lrn": (
        lambda a: testing.lrn_python(a, 3, 1, 2.0, 0.5, 0.75),
        lambda a: nn.lrn(a, 3, 1, 0.5, 0.75, 2.0),
        [IMAGE],
    ),
    "layer_norm": (
        lambda *x: testing.layer_norm_python(*x, (1, 2)),
        lambda *x: nn.layer_norm(*x, (1, 2)),
        [(2, 3, 4), (3, 4), (3, 4)],
    ),
    "rms_norm": (
        lambda *x: testing.rms_norm_python(*x, (1,)),
        lambda *x: nn.rms_norm(*x, (1,)),
        [(2, 4), (4,)],
    ),
    "adaptive_pool": (
        lambda a: testing.adaptive_pool(a, (3, 4), "avg", "NHWC"),
        lambda a: nn.adaptive_pool(a, (3, 4), "avg", "NHWC"),
        [IMAGE],
    ),
    **{
        f"{kind}_pool": (
            lambda a, kind=kind, counted=counted: testing.poolnd_python(
                a, (3, 2), (2, 2), (1, 2), (1, 0), (0, 1), kind, counted, True
            ),
            lambda a, kind=kind, counted=counted: nn.pool2d(
                a, (3, 2), (2, 2), (1, 2), (1, 0, 0, 1), kind, True, "NCHW", counted
            ),
            [IMAGE],
        )
        for kind, counted in (("max", False), ("avg", True))
    },
    "gather": (
        lambda a, i: testing.gather_python(a, 1, i),
        lambda a, i: topi.gather(a, 1, i),
        [(2, 3), PICKS],
    ),
    "gather_nd": (testing.gather_nd_python, topi.gather_nd, [(3, 2, 4), PICKS]),
    "strided_slice": (
        lambda a: testing.strided_slice_python(a, [1, -1], [4, 0], [2, -2], axes=[1, 3]),
        lambda a: topi.strided_slice(a, [1, -1], [4, 0], [2, -2], axes=[1, 3]),
        [IMAGE],
    ),
    "strided_set": (
        lambda a, v: testing.strided_set_python(a, v, [1, 0], [3, 4], [1, 2]),
        lambda a, v: topi.strided_set(a, v, [1, 0], [3, 4], [1, 2]),
        [(3, 4), (2, 2)],
    ),
    "one_hot": (
        lambda i: testing.one_hot(i, 5, -1, 3, 1, "int32"),
        lambda i: topi.one_hot(i, 5, -1, 3, 1, "int32"),
        [PICKS],
    ),
    "sequence_mask": (
        lambda *x: testing.sequence_mask(*x, 9, 1),
        lambda *x: topi.sequence_mask(*x, 9, 1),
        [(2, 3, 4), PICKS[0]],
    ),
    "depth_to_space": (
        lambda a: testing.space_to_depth_python(testing.depth_to_space_python(a, 2, "CRD"), 2),
        lambda a: nn.space_to_depth(nn.depth_to_space(a, 2, mode="CRD"), 2),
        [(1, 8, 2, 3)],
    ),
    **{
        f"resize_{method}": (
            lambda a, how=(method, mode): testing.resize2d_python(a, (1.5, 0.5), "NHWC", *how),
            lambda a, how=(method, mode): topi.image.resize2d(a, [0] * 4, (6, 3), "NHWC", *how),
            [(1, 4, 6, 2)],
        )
        for method, mode in (
            ("nearest_neighbor", "asymmetric"),
            ("linear", "align_corners"),
            ("cubic", "half_pixel"),
        )
    },
    **{
        f"grid_sample_{how[0]}": (
            lambda *x, how=how: testing.grid_sample_python(*x, *how),
            lambda *x, how=how: topi.image.grid_sample(*x, *how),
            [IMAGE, (2, 2, 3, 4)],
        )
        for how in (
            ("nearest", "NCHW", "border", True),
            ("bilinear", "NCHW", "zeros", False),
            ("bicubic", "NCHW", "reflection", False),
        )
    },
    "upsampling_in_blocks": (
        lambda a: testing.resize2d_python(a, (2, 3), "NCHWinic", "linear", "asymmetric"),
        lambda a: nn.upsampling(a, 2, 3, "NCHWinic", "bilinear"),
        [(1, 2, 4, 3, 2, 2)],
    ),
    "affine_grid": (
        lambda a: testing.affine_grid_python(a, (3, 4)),
        lambda a: topi.image.affine_grid(a, (3, 4)),
        [(2, 2, 3)],
    ),
    "crop_and_resize": (
        lambda *x: testing.crop_and_resize_python(*x, (3, 4), "NCHW", "bilinear", 7),
        lambda *x: topi.image.crop_and_resize(*x, (3, 4), "NCHW", "bilinear", 7),
        [IMAGE, np.float32([[0, 0, 1, 1], [-0.2, 0.3, 0.8, 1.2]]), np.int32([1, 0])],
    ),
    "roi_align": (
        lambda *x: testing.roi_align_nhwc_python(*x, (2, 3), 0.5, -1, b"max"),
        lambda *x: topi.vision.roi_align_nhwc(*x, (2, 3), 0.5, b"max", -1),
        [IMAGE, REGIONS],
    ),
    "roi_pool": (
        lambda *x: testing.roi_pool_nchw_python(*x, 2, 0.5),
        lambda *x: topi.vision.roi_pool_nchw(*x, 2, 0.5),
        [IMAGE, REGIONS],
    ),
    "deformable": (
        lambda *x: testing.deformable_conv2d_nhwc_python(*x, 2, 1, (2, 1), 2, 1),
        lambda *x: nn.deformable_conv2d_nhwc(*x, 2, 1, (2, 1), 2, 1, "float32"),
        [(2, 7, 6, 4), (2, 3, 4, 24), (3, 2, 4, 3)],
    ),
    "correlation": (
        lambda *x: testing.correlation_nchw_python(*x, 3, 2, 1, 2, 2, False),
        lambda *x: nn.correlation_nchw(*x, 3, 2, 1, 2, 2, False),
        [IMAGE, IMAGE],
    ),
    "transposed_nhwc": (
        lambda a, w: testing.conv2d_transpose_nhwc_python(a, w, "IOHW", 2, 1),
        lambda a, w: topi.transpose(
            nn.conv2d_transpose_nchw(topi.transpose(a, (0, 3, 1, 2)), w, 2, 1, "float32", 0),
            (0, 2, 3, 1),
        ),
        [(1, 3, 4, 2), (2, 5, 3, 2)],
    ),
    "backward_weight": (
        lambda dy, a, w: testing.conv2d_backward_weight_python(dy, a, (3, 2), 2, 1, groups=2),
        lambda dy, a, w: te.gradient(nn.group_conv2d_nchw(a, w, 2, 1, 1, 2), [w], dy)[0],
        [(2, 6, 4, 4), IMAGE, (6, 2, 3, 2)],
    ),
    **{
        f"{kind}_pool_grad": (
            lambda g, a, k=kind: testing.pool_grad_nchw(a, g, (3, 3), (2, 2), [1] * 4, k, 0, False),
            lambda g, a, k=kind: nn.pool_grad(g, a, (3, 3), (2, 2), [1] * 4, k, False, False),
            [(2, 4, 4, 3), IMAGE],
        )
        for kind in ("max", "avg")
    },
    "batch_norm": (
        lambda *x: testing.batch_norm(*x, 1, 1e-3, True, True, False, 0.1)[0],
        lambda *x: nn.batch_norm(*x, 1, 1e-3, True, True)[0],
        [IMAGE, (4,), (4,), (4,), VARIANCES],
    ),
    "group_norm": (
        lambda *x: testing.group_norm_python(*x, 2, 1, (2, 3)),
        lambda *x: nn.group_norm(*x, 2, 1, (2, 3)),
        [IMAGE, (4,), (4,)],
    ),
    "l2_normalize": (
        lambda a: testing.l2_normalize_python(a, 1e-6, (1,)),
        lambda a: a / topi.sqrt(topi.sum(a * a, 1, True)),
        [(3, 4)],
    ),
    "nll_loss": (
        lambda *x: testing.nll_loss(*x, "mean", 0),
        lambda *x: nn.nll_loss(*x, "mean", 0),
        [(2, 4, 2), PICKS, VARIANCES],
    ),
    "lstm": (
        lambda *x: testing.lstm_python(*x, reverse=True, weight_layout="IOFG")[0],
        lambda *x: nn.lstm(*x, reverse=True, weight_layout="IOFG")[0],
        [(3, 2, 4), (20, 4), (20, 3), (20,), (20,), (2, 3), (2, 5), (3, 5), *[(2, 5)] * 3],
    ),
    "attention": (
        lambda *x: testing.attention_python(*x, None, "none", "none", layout="BNSH"),
        nn.attention,
        [(1, 2, 3, 4)] * 3,
    ),
    "space_to_batch": (
        lambda a: testing.space_to_batch_nd_python(a, (2, 3), (1, 0), (1, 2), 7),
        lambda a: nn.space_to_batch_nd(a, (2, 3), (1, 0), (1, 2), 7),
        [IMAGE],
    ),
    "batch_to_space": (
        lambda a: testing.batch_to_space_nd_python(a, (2, 3), (1, 0), (0, 2)),
        lambda a: nn.batch_to_space_nd(a, (2, 3), (1, 0), (0, 2)),
        [(12, 2, 3, 2)],
    ),
    "reorg": (
        lambda a: testing.reorg_python(a, 2),
        lambda a: topi.vision.reorg(a, 2),
        [(2, 8, 4, 6)],
    ),
    "slice_axis": (
        lambda a: testing.slice_axis_python(a, -1, -3, 0),
        lambda a: topi.strided_slice(a, [0, 1], [3, 4]),
        [(3, 4)],
    ),
    "matrix_set_diag": (
        lambda *x: testing.matrix_set_diag(*x, (-1, 2), "LEFT_RIGHT"),
        lambda *x: topi.matrix_set_diag(*x, (-1, 2), "LEFT_RIGHT"),
        [(2, 3, 4), (2, 4, 3)],
    ),
    "searchsorted": (
        lambda *x: testing.searchsorted_ref(*x, True, "int32"),
        lambda *x: topi.searchsorted(*x, True, "int32"),
        [VARIANCES, (2, 3)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_reference_agrees_with_its_operator(name):
    reference, operator, inputs = CASES[name]
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(x, "float32") if type(x) is tuple else x for x in inputs]
    tensors = [te.placeholder(each.shape, str(each.dtype)) for each in arrays]
    got = tvm.evaluate(tensors, operator(*tensors))(*arrays)
    tvm.testing.assert_allclose(reference(*arrays), got, rtol=1e-4, atol=1e-5)


def test_schedules_by_target():
    table = {"generic": 0, "gpu": 1}
    assert [testing.dispatch(target, table) for target in ("llvm", "cuda")] == [0, 1]
    a, schedule = np.float32([1, -2]), testing.get_elemwise_schedule("llvm")
    testing.compare_numpy_tvm([a], abs(a), "llvm", tvm.cpu(), topi.abs, schedule)
    with pytest.raises(AssertionError):
        testing.compare_numpy_tvm([a], a, "llvm", tvm.cpu(), topi.abs, schedule)


def test_a_schedule_written_with_traverse_inline():
    table = np.float32([[1, 2, 3], [4, 5, 6]])
    total = topi.sum(topi.utils.const_matrix(table), axis=1)
    doubled = total * 2
    out = doubled + 1
    s, visited = te.create_schedule(out.op), []
    topi.utils.traverse_inline(s, out.op, visited.append)
    assert visited == [total.op, doubled.op, out.op]
    assert doubled.name not in str(tvm.lower(s, [out]))
    tvm.build(s, [out])(got := np.empty(2, "float32"))
    assert list(got) == [13, 31]


def test_compute_versions():
    assert nvcc.get_target_compute_version("cuda -arch=sm_86") == "8.6"
    assert nvcc.have_fp16("5.3") and nvcc.have_bf16("10.0") and not nvcc.have_int8("6.0")
    assert nvcc.have_tensorcore(target="cuda -arch=sm_75")
    with pytest.raises(tvm.TargetError, match="not a compute version"):
        nvcc.have_fp16(None)


def test_the_default_schedule_inlines_when_asked():
    A = te.placeholder((3,))
    out = topi.exp(A) + 1
    with tvm.autotvm.tophub.context("llvm"):
        schedules = [topi.generic.default_schedule(out, inline) for inline in (False, True)]
    assert [str(tvm.lower(s, [A, out])).count("for ") for s in schedules] == [2, 1]
