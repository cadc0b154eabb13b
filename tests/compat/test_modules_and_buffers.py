"""What TVM programs do with lowered modules, saved device code, buffers and pytest."""

import numpy as np
import pytest

import tilewright as tw
from support.commands import python, succeeded
from tilewright import te, tir, topi


def on_threads(name="result", inputs=1, function=lambda x: x * 2):
    sources = [te.placeholder((8,), name=f"source{n}") for n in range(inputs)]
    out = te.compute((8,), lambda i: function(sum(each[i] for each in sources)), name)
    schedule = te.create_schedule(out.op)
    schedule[out].bind(out.op.axis[0], te.thread_axis("threadIdx.x"))
    return tw.build(schedule, [*sources, out], "cuda")


def test_an_imported_ptx_file_is_the_code_that_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CUDA_EMULATOR", "1")

    def run(module):
        given, out = (tw.nd.array(np.full(8, 3, "float32"), tw.cuda(0)) for _ in range(2))
        module(given, out)
        return out.numpy().tolist()

    def ptx_of(module):
        module.imported_modules[0].save(tmp_path / "device.ptx")
        return tw.runtime.load_module(tmp_path / "device.ptx")

    on_threads().save(tmp_path / "host.o")
    host = tw.runtime.load_module(tmp_path / "host.o")
    host.import_module(code := ptx_of(on_threads()))
    assert run(host) == [6] * 8
    with pytest.raises(tw.ArgumentError, match="import_module"):
        code()
    for other in (on_threads("other"), on_threads(inputs=2)):
        with pytest.raises(tw.ArgumentError, match="has no kernel"):
            host.import_module(ptx_of(other))
    assert run(host) == [6] * 8

    host.import_module(ptx_of(on_threads(function=lambda x: x * x)))
    host.export_library(tmp_path / "both.tar")
    assert run(host) == run(tw.runtime.load_module(tmp_path / "both.tar")) == [9] * 8


def test_a_lowered_module_takes_the_options_of_tvms_printers():
    source = te.placeholder((4,), name="source")
    out = topi.exp(source)
    module = tw.lower(te.create_schedule(out.op), [source, out])
    assert "source" in str(module)
    assert module.astext(show_meta_data=False) == module.script(show_meta=True) == str(module)


def test_the_fields_of_a_buffer():
    plain = tir.decl_buffer((4, 6))
    assert (plain.data_alignment, plain.offset_factor, plain.buffer_type) == (64, 1, 1)
    assert plain.scope() == plain.scope == "global" and not plain.axis_separators
    assert plain[1, 2] is plain.vload([1, 2])
    given = tir.decl_buffer(
        (4, 6), strides=[10, 1], elem_offset=100, scope="local", data_alignment=32, offset_factor=4
    )
    assert (given.data_alignment, given.offset_factor, given.scope()) == (32, 4, "local")
    assert [int(each) for each in given.offset_of([2, 3])] == [123]
    assert tir.decl_buffer((4,), buffer_type="auto_broadcast").buffer_type == 2


def test_positions_may_be_floats():
    data, places = np.float32([[1, 2], [3, 4]]), np.float32([[1, 0], [0.5, 1.9]])
    assert topi.gather_nd(data, places).tolist() == [3, 2]
    with pytest.raises(tw.BoundsError):
        topi.gather_nd(data, places + 2)
    assert topi.one_hot(places[0], 1, 0, 2, -1, "int32").tolist() == [[0, 1], [1, 0]]


def test_each_image_may_have_its_own_anchors():
    scores = np.float32([[[0.1], [0.9]]] * 2)
    anchors = np.float32([[[0.25, 0.25, 0.75, 0.75]], [[0, 0.5, 0.5, 1]]])
    boxes, _ = topi.vision.ssd.multibox_transform_loc(scores, np.zeros((2, 4), "float32"), anchors)
    np.testing.assert_array_equal(boxes[..., 2:], anchors)


def test_the_plugin_loads_after_its_package_and_from_a_conftest(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["tilewright.testing.plugin"]')
    (tmp_path / "test_one.py").write_text("import tvm\ndef test_one(target, dev): assert dev.exist")
    code = "import tilewright.testing, pytest; raise SystemExit(pytest.main(['-k', 'llvm']))"
    assert "1 passed" in succeeded(python("-c", code, cwd=tmp_path))
