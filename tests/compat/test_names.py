import importlib
import sys

import pytest

import tilewright as tw
from support.commands import python, succeeded
from tilewright.compat.tvm.names import ABSENT, ALIASES


def look_up(path):
    value = tw
    for part in path.split("."):
        value = getattr(value, part)
    return value


def test_every_alias_is_the_object_that_it_stands_for():
    for path, target in ALIASES.items():
        module, _, name = target.partition(":")
        real = importlib.import_module(f"tilewright.{module}")
        if name:
            assert look_up(path) == getattr(real, name), path
        else:
            assert look_up(path) is real is importlib.import_module(f"tilewright.{path}"), path
            assert real.__spec__.name == real.__name__ == f"tilewright.{module}"


def test_a_name_that_is_not_offered_says_so():
    for path, (what, _) in ABSENT.items():
        with pytest.raises(AttributeError) as as_attribute:
            look_up(path)
        with pytest.raises(ImportError) as as_import:
            importlib.import_module(f"tilewright.{path}")
        for caught in (as_attribute, as_import):
            assert f"does not offer tvm.{path}, which belongs to {what}" in str(caught.value)
            assert isinstance(caught.value, tw.Error)
    assert not hasattr(tw, "relay") and not hasattr(tw.topi, "no_such_operator")
    with pytest.raises(AttributeError, match=r"does not offer tvm\.topi\.x86\.conv9d"):
        look_up("topi.x86.conv9d")
    with pytest.raises(ImportError, match=r"does not offer tvm\.contrib\.no_such_library"):
        from tilewright.contrib import no_such_library  # noqa: F401


def test_importing_tilewright_does_not_provide_tvm():
    assert "tvm" not in sys.modules
    spec = importlib.util.find_spec("tvm")
    assert spec is None or spec.origin is not None


OLD_AND_NEW = """
import inspect, sys, numpy as np, tilewright
tilewright.compat.install()
tilewright.compat.install()
import topi, tvm, tvm.testing, tvm.te.schedule, tvm.tir.expr, tvm.runtime.ndarray, tvm.ir
from topi.util import get_const_tuple
from tvm import te, tir
from tvm._ffi.base import TVMError
from tvm.contrib import cblas, cc, dlpack, tedd, util, utils
from tvm.topi.nn.conv2d import conv2d
from tvm.topi.nn.pad import pad

assert (tvm, topi, te, tvm.nd) == (tilewright, tilewright.topi, tilewright.te, tvm.runtime.ndarray)
assert inspect.unwrap(topi.nn.pad) is pad
assert callable(tvm.lower) and tvm.driver.build is tvm.build
for name, module in sys.modules.items():
    if name.partition(".")[0] in ("tvm", "topi"):
        assert sys.modules[module.__name__] is module and module.__name__.startswith("tilewright")
assert topi.nn.conv2d is conv2d and callable(conv2d)
assert tvm.get_global_func("tvm.contrib.cblas.matmul")
for statement in ("from tvm import relay", "import tvm.script", "from tvm.tir import Schedule"):
    try:
        exec(statement)
    except ImportError as error:
        print(str(error).partition(",")[0])

A = tvm.placeholder((3, 4), name="A")
k = tvm.reduce_axis((0, 4))
B = tvm.compute((3,), lambda i: tvm.sum(A[i, k] * tvm.const(2, A.dtype), axis=k))
with tvm.target.create("llvm"), tvm.transform.PassContext(opt_level=3):
    built = tvm.build(tvm.create_schedule(B.op), [A, B], target_host="stackvm")
folder = util.tempdir()
built.export_library(folder.relpath("sum.tar"))
ctx = tvm.context("llvm", 0)
a, b = tvm.nd.array(np.ones((3, 4), "float32"), ctx=ctx), tvm.nd.empty(get_const_tuple(B.shape))
tvm.module.load(folder.relpath("sum.tar"))(a, b)
tvm.testing.assert_allclose(b.asnumpy(), [8, 8, 8])
try:
    built(b, b)
except TVMError:
    print("refused")
assert "pytest" not in sys.modules
"""


def test_a_program_with_old_and_new_spellings_runs_even_beside_another_tvm(tmp_path):
    (tmp_path / "tvm.py").write_text("raise SystemExit('the other tvm was imported')")
    assert succeeded(python("-c", OLD_AND_NEW, cwd=tmp_path)).splitlines() == [
        "Tilewright does not offer tvm.relay",
        "Tilewright does not offer tvm.script",
        "Tilewright does not offer tvm.tir.Schedule",
        "refused",
    ]


def test_install_refuses_to_replace_an_imported_tvm(monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm", importlib)
    with pytest.raises(tw.Error, match="already imported"):
        tw.compat.install()
    assert sys.modules["tvm"] is importlib
