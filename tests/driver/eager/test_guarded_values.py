"""A change to anything that a trace read makes `jit` trace again, and another change does not.

The reference is the same function, run by Python on a NumPy array.
"""

import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support.jit_programs import X, program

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
