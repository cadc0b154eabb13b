"""`jit` gives what Python would, whatever has changed since the trace, and traces only if it must.

Most cases are source text, so that each has globals of its own. The reference is the same
function, run by Python on a NumPy array.
"""

import collections
import dataclasses
import functools
import operator
import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright import te, topi
from tilewright.compat import popops
from tilewright.driver.eager import tracing

X = np.float32([1, 2, 3])
PRELUDE = """
import array, collections, contextvars, dataclasses, enum, functools, itertools, logging, math
import operator, os, random, sys, threading, time, types, weakref
import numpy as np
import tilewright as tw
from tilewright import te, topi
class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)
"""
MODEL = """
class Base:
    gain = 2.0
    def scale(self): return self.gain
    @property
    def half(self): return self.gain / 2
    @staticmethod
    def offset(): return 1.0
    @classmethod
    def shared(cls): return cls.gain
    def __call__(self, x): return x * self.scale()
class Model(Base):
    def scale(self): return super().scale() + 1
m = Model()
"""


def program(source):
    names = {"__name__": "user"}
    exec(PRELUDE + source, names)
    return names


@pytest.fixture
def traces(monkeypatch):
    """Grows at each trace."""
    seen, real = [], tracing.traced
    monkeypatch.setattr(tracing, "traced", lambda *given: seen.append(0) or real(*given))
    monkeypatch.setenv("GAIN", "2")
    monkeypatch.setitem(sys.modules, "settings", types.ModuleType("settings"))
    sys.modules["settings"].gain = 2.0
    return seen


# What is defined, a change, and perhaps a change to something that `f` does not read.
CHANGES = {
    "global": ("G = 2.0; f = lambda x: x * G", "G = 5.0", "H = 1; G = float('2')"),
    "global's type": ("G = 1; f = lambda x: x * (2.0 if G is True else 5.0)", "G = True"),
    "sign of zero": ("G = 0.0; f = lambda x: x * math.copysign(2, G)", "G = -0.0"),
    "hidden builtin": ("f = lambda x: x * abs(2.0)", "abs = lambda n: 5.0"),
    "closure": (
        "def make(g):\n def put(v):\n  nonlocal g\n  g = v\n return lambda x: x * g, put\n"
        "f, put = make(2.0)",
        "put(5.0)",
        "make(3.0)[1](4.0)",
    ),
    "comprehension": ("G = 2.0; f = lambda x: [x * G for _ in range(1)][0]", "G = 5.0"),
    "helper": ("h = lambda x: x * 2.0; f = lambda x: h(x)", "h = lambda x: x * 5.0"),
    "helper's global": ("G = 2.0; h = lambda: G; f = lambda x: x * h()", "G = 5.0"),
    "helper's code": (
        "h = lambda: 2.0; f = lambda x: x * h()",
        "h.__code__ = (lambda: 5.0).__code__",
    ),
    "helper's attribute": ("h = lambda: h.g; h.g = 2.0; f = lambda x: x * h()", "h.g = 5.0"),
    "helper in a table": ("T = [lambda: G]; G = 2.0; f = lambda x: x * T[len(T) - 1]()", "G = 5.0"),
    "helper not called": (
        "on = False; G = 2.0; h = lambda: G + random.random()\n"
        "f = lambda x: x * (h() if on else 2.0)",
        "on = True; h = lambda: 5.0",
        "G = 3.0",
    ),
    "recursion": ("G = 2.0; f = lambda x, n=2: f(x, n - 1) if n else x * G", "G = 5.0"),
    "default": ("f = lambda x, g=2.0: x * g", "f.__defaults__ = (5.0,)"),
    "mutable default": ("L = [2.0]; f = lambda x, g=L: x * g[0]", "L[0] = 5.0"),
    "keyword default": ("f = lambda x, *, g=2.0: x * g", "f.__kwdefaults__['g'] = 5.0"),
    "item": (
        "D = {'a': [2.0, 0]}; f = lambda x: x * D['a'][0]",
        "D['a'][0] = 5.0",
        "D['b'] = D['a'][1] = 1",
    ),
    "get": ("D = {}; f = lambda x: x * D.get('a', 2.0)", "D['a'] = 5.0", "D['b'] = 1"),
    "get of a computed key": (
        "D = {'aa': 2.0}; f = lambda x: x * D.get('a' * len(D) * 2)",
        "D['aa'] = 5.0",
    ),
    "last item": ("L = [2.0]; f = lambda x: x * L[-1]", "L.append(5.0)"),
    "whole list": ("L = [2.0]; f = lambda x: x * sum(L)", "L.append(3.0)"),
    "long list": ("L = [0.0] * 99 + [2.0]; f = lambda x: x * sum(L)", "L[40] = 3.0"),
    "order of a dict": (
        "D = {'a': 2.0, 'b': 5.0}; f = lambda x: x * [*D.values()][0]",
        "D['a'] = D.pop('a')",
    ),
    "ordered dict": (
        "D = collections.OrderedDict(a=2.0, b=5.0); f = lambda x: x * [*D.values()][0]",
        "D.move_to_end('a')",
    ),
    "set": ("S = set(); f = lambda x: x * (5.0 if 1 in S else 2.0)", "S.add(1)"),
    "deque": ("Q = collections.deque([2.0]); f = lambda x: x * Q[0]", "Q.appendleft(5.0)"),
    "chain map": (
        "D = {'a': 2.0}; C = collections.ChainMap({}, D); f = lambda x: x * C['a']",
        "D['a'] = 5.0",
    ),
    "view of a dict": ("D = {'a': 2.0}; V = D.values(); f = lambda x: x * sum(V)", "D['a'] = 5.0"),
    "bound get": ("D = {'a': 2.0}; get = D.get; f = lambda x: x * get('a')", "D['a'] = 5.0"),
    "attribute": (
        "b = Box(c=Box(g=2.0)); f = lambda x: x * b.c.g",
        "b.c.g = 5.0",
        "b.n = b.c.n = 1",
    ),
    "alias": ("b = Box(g=2.0)\ndef f(x):\n c = b\n return x * c.g", "b.g = 5.0", "b.n = 1"),
    "either object": (
        "a, b = Box(g=2.0), Box(g=3.0); f = lambda x: x * (a if a else b).g",
        "a.g = 5.0",
    ),
    "inside a new object": ("b = Box(g=2.0); f = lambda x: x * Box(c=b).c.g", "b.g = 5.0"),
    "objects in a list": (
        "L = [Box(g=2.0)]; f = lambda x: x * sum(b.g for b in L)",
        "L[0].g = 5.0",
    ),
    "namespace": (
        "b = types.SimpleNamespace(g=2.0); f = lambda x: x * b.g",
        "b.g = 5.0",
        "b.n = 1",
    ),
    "slot": ("class S: __slots__ = 'g'\ns = S(); s.g = 2.0; f = lambda x: x * s.g", "s.g = 5.0"),
    "named tuple": (
        "t = collections.namedtuple('T', 'g')([2.0]); f = lambda x: x * t.g[0]",
        "t.g[0] = 5.0",
    ),
    "getattr": ("b = Box(); f = lambda x: x * getattr(b, 'g', 2.0)", "b.g = 5.0", "b.n = 1"),
    "computed name": ("b = Box(g=2.0); N = 'g'; f = lambda x: x * getattr(b, N)", "b.g = 5.0"),
    "attrgetter": (
        "b = Box(g=2.0); get = operator.attrgetter('g'); f = lambda x: x * get(b)",
        "b.g = 5.0",
    ),
    "vars": ("b = Box(g=2.0); f = lambda x: x * sum(vars(b).values())", "b.h = 3.0"),
    "asdict": (
        "b = dataclasses.make_dataclass('D', ['g'])(2.0)\n"
        "f = lambda x: x * dataclasses.asdict(b)['g']",
        "b.g = 5.0",
    ),
    "copy": (
        "import copy; b = copy.copy(Box(g=[2.0])); f = lambda x: x * copy.deepcopy(b).g[0]",
        "b.g[0] = 5.0",
    ),
    "added special method": (
        "b = Box(); f = lambda x: x * (2.0 if b else 5.0)",
        "Box.__bool__ = lambda self: False",
    ),
    "added property": ("b = Box(g=2.0); f = lambda x: x * b.g", "Box.g = property(lambda _: 5.0)"),
    "bases": (
        "class A: g = 2.0\nclass C: g = 5.0\nclass B(A): pass\nf = lambda x: x * B.g",
        "B.__bases__ = (C,)",
    ),
    "name": ("h = lambda: 0; f = lambda x: x * len(h.__name__)", "h.__name__ = 'a'"),
    "level of a logger": (
        "L = logging.Logger('a', 20); f = lambda x: x * (5.0 if L.level < 20 else 2.0)",
        "L.setLevel(10)",
    ),
    "missing attribute": (
        "b = Box()\ndef f(x):\n try: return x * b.g\n except AttributeError: return x * 2.0",
        "b.g = 5.0",
    ),
    "match": (
        "b = Box(g=2.0)\ndef f(x):\n match b:\n  case Box(g=g): return x * g",
        "b.g = 5.0",
    ),
    "__getattr__": (
        "class A(dict): __getattr__ = dict.__getitem__\na = A(g=2.0); f = lambda x: x * a.g",
        "a['g'] = 5.0",
    ),
    "callable object": (MODEL + "f = m", "m.gain = 4.0", "m.other = 1"),
    "bound method": (MODEL + "f = m.__call__", "Base.gain = 4.0"),
    "subclass's attribute": (MODEL + "f = m", "Model.gain = 4.0"),
    "method": (MODEL + "f = m", "m.scale = lambda: 5.0"),
    "method behind super": (MODEL + "f = m", "Base.scale = lambda self: 4.0"),
    "special method": (MODEL + "f = m", "Model.__call__ = lambda self, x: x * 5.0"),
    "class of an object": (MODEL + "f = m", "m.__class__ = Base"),
    "property": (MODEL + "f = lambda x: x * m.half", "m.gain = 10.0"),
    "static method": (
        MODEL + "f = lambda x: x * m.offset()",
        "Base.offset = staticmethod(lambda: 5.0)",
    ),
    "class method": (MODEL + "f = lambda x: x * Model.shared()", "Base.gain = 5.0"),
    "new instance": (MODEL + "f = lambda x: Model()(x)", "Base.gain = 4.0"),
    "enum": (
        "E = enum.Enum('E', 'A B'); e = E.A; f = lambda x: x * (2.0 if e is E.A else 5.0)",
        "e = E.B",
    ),
    "module": (
        "import settings; f = lambda x: x * settings.gain",
        "settings.gain = 5.0",
        "settings.n = 1",
    ),
    "import": (
        "def f(x):\n import settings\n return x * settings.gain",
        "sys.modules['settings'].gain = 5.0",
    ),
    "from import": (
        "def f(x):\n from settings import gain\n return x * gain",
        "sys.modules['settings'].gain = 5.0",
    ),
    "environment": ("f = lambda x: x * float(os.getenv('GAIN'))", "os.environ['GAIN'] = '5'"),
    "eval": ("G = 2.0; f = lambda x: x * eval('G')", "G = 5.0"),
    "partial": ("L = [2.0]; f = functools.partial(lambda g, x: x * g[0], L)", "L[0] = 5.0"),
    "decorator": (
        "def scaled(h):\n return functools.wraps(h)(lambda x: h(x) * G)\n"
        "G = 2.0; f = scaled(lambda x: x)",
        "G = 5.0",
    ),
    "cached helper": (
        "load = functools.lru_cache(lambda: Box(g=2.0)); f = lambda x: x * load().g",
        "load().g = 5.0",
    ),
    "cleared cache": (
        "G = 2.0; h = functools.cache(lambda: G); f = lambda x: x * h()",
        "G = 5.0; h.cache_clear()",
    ),
    "context variable": (
        "v = contextvars.ContextVar('v', default=2.0); f = lambda x: x * v.get()",
        "v.set(5.0)",
    ),
    "thread local": ("t = threading.local(); t.g = 2.0; f = lambda x: x * t.g", "t.g = 5.0"),
    "weak reference": ("b = Box(g=2.0); r = weakref.ref(b); f = lambda x: x * r().g", "b.g = 5.0"),
    "element of an array": (
        "W = np.float32([2, 0]); f = lambda x: x * W[0]",
        "W[0] = 5",
        "W[1] = 1",
    ),
    "whole array": ("W = np.float32([2, 0]); f = lambda x: x * W.sum()", "W[1] = 3"),
    "shape of an array": (
        "W = np.zeros((2, 5)); f = lambda x: x * W.shape[0]",
        "W = W.T",
        "W += 1",
    ),
    "nd array": ("W = tw.nd.array(np.float32([2])); f = lambda x: x * W.numpy()[0]", "W[:] = 5"),
    "buffer": ("W = array.array('f', [2]); f = lambda x: x * W[0]", "W[0] = 5"),
    "inner jit": (
        "b = Box(g=2.0); h = tw.jit((lambda b: lambda x: x * b.g)(b)); f = lambda x: h(x)",
        "b.g = 5.0",
    ),
    "inner jit on arrays": (
        "G = 2.0; h = tw.jit(lambda x: x * G); one = lambda: h(np.ones(3, 'f'))[0]; one()\n"
        "f = lambda x: x * one()",
        "G = 5.0",
    ),
    "branch not taken": (
        "on = False; G = 2.0\ndef f(x):\n if on:\n  return x * G * (1 + 0 * random.random())\n"
        " return x * 3.0",
        "on = True",
        "G = 5.0",
    ),
    "later line": (
        "b = Box(n=1); G = 2.0\ndef h(n):\n if n:\n  yield G\n yield 1.0\n"
        "f = lambda x: x * sum([*h(0), *h(b.n)])",
        "G = 5.0",
    ),
    "optional array": (
        "b = Box(w=np.ones(10**6)); f = lambda x: x * (2.0 if b.w is None else 5.0)",
        "b.w = None",
        "b.w = b.w + 1",
    ),
    "size of an array": (
        "W = np.ones(10**6); f = lambda x: x * (len(W) + W.size + W.ndim)",
        "W = W[:9]",
        "W = W + 1",
    ),
    "length of a list": ("b = Box(L=[0]); f = lambda x: x * len(b.L)", "b.L.append(0)"),
    "attribute of an array": (
        "W = np.ones(1).view(type('A', (np.ndarray,), {})); W.g = 2.0; f = lambda x: x * W.g",
        "W.g = 5.0",
    ),
    "record": ("W = np.ones(1, [('g', 'f')]); r = W[0]; f = lambda x: x * r['g']", "W['g'] = 5"),
    "polynomial": ("p = np.poly1d([1.0, 2.0]); f = lambda x: x * p(1.0)", "p[0] = 5"),
    "value of an enum": (
        "E = enum.Enum('E', {'A': {'g': 2.0}}); f = lambda x: x * E.A.value['g']",
        "E.A.value['g'] = 5.0",
    ),
    "equal namespaces": (
        "a, b = (types.SimpleNamespace(g=1) for _ in 'ab'); f = lambda x: x * (1.0 + (a == b))",
        "a.g = 5",
    ),
    "__getattribute__": (
        "b = Box(g=2.0); f = lambda x: x * object.__getattribute__(b, 'g')",
        "b.g = 5.0",
    ),
    "attribute of a jit function": (
        "h = tw.jit(abs); h.g = 2.0; f = lambda x: x * [h][0].g",
        "h.g = 5.0",
    ),
    "context manager as a decorator": (
        "import contextlib; G = 2.0\n@contextlib.contextmanager\ndef scope(): yield\n"
        "f = scope()(lambda x: x * G)",
        "G = 5.0",
    ),
    "logging": (
        "G = 2.0; log = logging.getLogger('a'); f = lambda x: log.error('b') or print(1) or x * G",
        "G = 5.0",
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_what_was_read_traces_again(name, traces):
    source, change, *unrelated = CHANGES[name]
    names = program(source)
    plain, compiled = names["f"], tw.jit(names["f"])
    before = compiled(X)
    count = len(traces)
    exec("".join(unrelated), names)
    assert_array_equal(compiled(X), before)
    assert len(traces) == count
    assert_array_equal(before, plain(X))
    exec(change, names)
    after = compiled(X)
    assert_array_equal(after, plain(X))
    assert (after != before).all()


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


class Attributes(dict):
    def __init__(self, a, b):
        super().__init__(a=a, b=b)
        self.__dict__ = self


@pytest.mark.parametrize(
    "make",
    [
        dict,
        collections.OrderedDict,
        collections.UserDict,
        functools.partial(collections.defaultdict, float),
        Attributes,
    ],
)
def test_a_mapping_keeps_its_keys_and_its_class(make):
    kind = type(make(a=0, b=0))
    difference = tw.jit(lambda p: (p["a"] - p["b"]) * isinstance(p, kind))
    assert_array_equal(difference(make(a=3 * X, b=X)), 2 * X)
    assert_array_equal(difference(make(b=X, a=3 * X)), 2 * X)


@pytest.mark.parametrize("slots", [False, True])
def test_a_dataclass_is_not_initialised_again(slots):
    @dataclasses.dataclass(frozen=True, slots=slots)
    class Layer:
        weight: np.ndarray
        scale: float
        bias: np.ndarray = dataclasses.field(init=False)
        shift = 0.0

        def __post_init__(self):
            object.__setattr__(self, "scale", self.scale / 2)
            object.__setattr__(self, "bias", self.weight[::-1].copy())

        def apply(self):
            return self.weight * self.scale + self.bias + self.shift

    compiled = tw.jit(Layer.apply)
    for shift, weight in (0.0, X), (0.0, -X), (1.0, X):
        Layer.shift, layer = shift, Layer(weight, 4.0)
        assert_array_equal(compiled(layer), layer.apply())


class Named:
    def __init__(self, gain):
        self.gain, self.itself = gain, self

    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0


@pytest.mark.parametrize(
    "read,first,second",
    [
        (lambda v: v.itself.gain, Named(2.0), Named(5.0)),
        (lambda v: v.gain, types.SimpleNamespace(gain=2.0), types.SimpleNamespace(gain=5.0)),
        (lambda v: len(str(*v)), {1: 0}, {True: 0}),
        (lambda v: len(str(*v)), frozenset([1]), frozenset([True])),
        (lambda v: len(str(v)), complex(0, 0), complex(0, -0.0)),
        (lambda v: float(np.copysign(2, v)), np.nan, -np.nan),
        (lambda v: v.stop, slice(2), slice(5)),
        (lambda v: v[0], collections.defaultdict(int), collections.defaultdict(lambda: 5)),
    ],
)
def test_arguments_that_are_equal_but_read_differently(read, first, second):
    compiled = tw.jit(lambda x, v: x * read(v))
    for value in first, second:
        assert_array_equal(compiled(X, value), X * read(value))


def test_partials_and_built_in_functions():
    weight = X.copy()
    assert_array_equal(tw.jit(operator.add)(X, X), 2 * X)
    assert_array_equal(tw.jit(functools.partial(topi.multiply, rhs=2.0))(X), 2 * X)
    weighted = tw.jit(functools.partial(topi.multiply, rhs=weight))
    for weight[0] in 2, 5:
        assert_array_equal(weighted(X), X * weight)
    with pytest.raises(tw.ArgumentError, match="multiply"):
        tw.jit(functools.partial(topi.multiply, rhs=2.0))(X, X)
