"""`jit` beside side effects, native state and other hooks: it still gives what Python would."""

import sys

import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support.jit_programs import X, program
from tilewright import te
from tilewright.compat import popops
from tilewright.driver.eager import tracing


@pytest.mark.parametrize(
    "source",
    [
        "n = 0\ndef f(x):\n global n\n n += 1\n return x * n",
        "b = Box(n=0); h = lambda: b.n\ndef f(x):\n b.n += 1\n return x * h()",
        "L = []; h = lambda: len(L); f = lambda x: L.append(0) or x * h()",
        "L = [3, 2, 1]; f = lambda x: x * L.pop()",
        "c = (n for n in range(9)); f = lambda x: x * next(c)",
        "class A: pass\nL = []\n"
        "f = lambda x: L.append(type('B', (A,), {})) or x * len(A.__subclasses__())",
        "c = itertools.count(1); f = lambda x: x * next(c)",
        "r = random.Random(0); f = lambda x: x * r.randint(1, 4)",
        "r = np.random.default_rng(0); f = lambda x: x * int(r.integers(1, 5))",
        "np.random.seed(0); f = lambda x: x * np.random.randint(1, 5)",
        "n = 0\ndef f(x):\n globals()['n'] += 1\n return x * globals()['n']",
    ],
)
def test_state_that_the_function_advances_gives_pythons_values(source):
    compiled = tw.jit(program(source)["f"])
    got = [compiled(X) for _ in range(3)]
    plain = program(source)["f"]
    assert_array_equal(got, [plain(X) for _ in range(3)])


def test_a_file_is_read_again(tmp_path):
    path = tmp_path / "gain"
    scaled = tw.jit(lambda x: x * float(path.read_text()))
    for gain in 2, 5:
        path.write_text(str(gain))
        assert_array_equal(scaled(X), X * gain)


@pytest.mark.parametrize(
    "statement",
    [
        "global n; n += 1",
        "b.n += 1",
        "c = b; c.n += 1",
        "b.L[0] += 1",
        "b.L.append(x)",
        "b.last = x",
    ],
)
def test_what_is_only_written_needs_no_new_trace(statement, traces):
    names = program(f"n = 0; b = Box(n=0, L=[0])\ndef f(x):\n {statement}\n return x * 2.0")
    compiled = tw.jit(names["f"])
    for _ in range(3):
        assert_array_equal(compiled(X), X * 2)
    assert len(traces) == 1


def test_a_method_keeps_a_trace_for_each_state_and_a_kernel_for_each_formula(traces, monkeypatch):
    class Model:
        def __init__(self):
            self.training, self.step, self.hidden = True, 0, None

        @tw.jit
        def forward(self, x):
            self.hidden = te.compute(x.shape, lambda i: x[i] * (2.0 if self.training else 5.0))
            return self.hidden + float(self.step > 99)

    model, compiled, real = Model(), [], tracing.compile
    monkeypatch.setattr(tracing, "compile", lambda *x, **y: compiled.append(0) or real(*x, **y))
    for model.training in [True, False] * 4:
        assert_array_equal(model.forward(X), X * (2 if model.training else 5))
    assert len(traces) == 3  # the first found `hidden` to be None
    for model.step in range(1, 4):
        assert_array_equal(model.forward(X), X * 5)
    assert (len(traces), len(compiled)) == (6, 2)


def test_a_function_given_to_an_operator_is_guarded():
    names = program("G = 2.0; f = lambda x: x * G")
    for names["G"] in 2.0, 5.0:
        assert_array_equal(popops.map(names["f"], X), X * names["G"])


def test_a_pytorch_module_is_guarded(traces):
    torch = pytest.importorskip("torch")

    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.tensor(2.0))

        def forward(self, x):
            return x * (self.gain.item() if self.training else 3.0)

    model = torch.nn.Sequential(Scale())
    compiled = tw.jit(model)
    assert_array_equal([compiled(X), compiled(X)], [X * 2, X * 2])
    assert len(traces) == 1
    model[0].gain.data.fill_(5)
    assert_array_equal(compiled(X), X * 5)
    model.eval()
    assert_array_equal(compiled(X), X * 3)


def test_what_pytorch_keeps_natively_is_guarded():
    torch = pytest.importorskip("torch")
    weight = torch.ones(1, requires_grad=True)
    weight.grad = torch.ones(1)

    def plain(x):
        return x * (weight.grad.item() + 2 * weight.requires_grad + 4 * torch.is_grad_enabled())

    compiled = tw.jit(plain)
    with torch.enable_grad():
        for change in "", "weight.grad += 1", "weight.requires_grad = False", "set_enabled(False)":
            exec(change, {"weight": weight, "set_enabled": torch.set_grad_enabled})
            assert_array_equal(compiled(X), plain(X))

    def noisy(x):
        return x * torch.nn.functional.dropout(torch.ones(99)).sum().item()

    found = []
    for function in noisy, tw.jit(noisy):
        torch.manual_seed(0)
        found.append([function(X) for _ in range(3)])
    assert_array_equal(*found)


def test_a_callback_of_the_collector_is_no_part_of_a_trace(traces):
    names = program(
        "import gc; timed = lambda *_: time.time(); f = lambda x: (gc.collect(0), x * 2.0)[1]"
    )
    names["gc"].callbacks.append(names["timed"])
    try:
        compiled = tw.jit(names["f"])
        assert_array_equal([compiled(X), compiled(X)], [X * 2, X * 2])
    finally:
        names["gc"].callbacks.remove(names["timed"])
    assert len(traces) == 1


def test_a_debuggers_hook_sees_the_trace_and_stays():
    names, seen, outer = program("G = 2.0; f = lambda x: x * G"), set(), sys.gettrace()
    compiled = tw.jit(names["f"])

    def hook(frame, event, argument):
        seen.add(frame.f_code)
        sys.settrace(hook)

    sys.settrace(hook)
    try:
        compiled(X)
        assert sys.gettrace() is hook
    finally:
        sys.settrace(outer)
    assert names["f"].__code__ in seen
    names["G"] = 5.0
    assert_array_equal(compiled(X), X * 5)
