"""Which changes rebuild a cache, and which do not."""

import os
import subprocess
import sys
import textwrap
import types

import numpy as np
import pyarrow as pa
import pytest
import torch

import headrace as hr
from support import each


@pytest.fixture
def writes(tmp_path):
    """Caches a table, and tells whether the file was written."""
    path = tmp_path / "cache.arrow"

    def cache(table, **options):
        before = path.read_bytes() if path.exists() else None
        table.cache(path, **options)
        return path.read_bytes() != before

    return cache


def table_of(column):
    return hr.from_arrow(pa.table({"c": column}))


COLUMNS = {
    "numbers": pa.array([1, 2, None, 4, 5, 6]),
    "bools": pa.array([True, False, None, True, True, False]),
    "strings": pa.array(["a", "bc", None, "ab", "c", ""]),
    "views": pa.array([letter * 20 for letter in "abcdef"], pa.string_view()),
    "lists": pa.array([[1], [2, 3], None, [1, 2], [3], []]),
    "structs": pa.array([{"x": [n], "y": str(n)} for n in range(6)]),
}


@each("column", COLUMNS)
def test_data_in_memory_counts_by_its_own_rows(writes, column):
    assert writes(table_of(column[:3]))
    assert writes(table_of(column[1:4]))
    assert not writes(table_of(pa.array(column[1:4].to_pylist(), column.type)))
    assert not writes(table_of(pa.chunked_array([column[1:2], column[2:4]])))


def test_every_step_of_a_table_counts(writes):
    base = hr.from_arrow(pa.table({"a": [1, 2, 3], "b": [1, 2, 3]}))
    tables = [
        *(base, base.select("a"), base.select("b"), base.take([0, 1]), base.take([1, 0])),
        *(base.with_columns(c=[1, 2, 3]), base.with_columns(c=[1, 2, 4])),
        *(hr.concat([base, base.take([0])]), hr.concat([base.take([0]), base])),
        *(table_of(pa.DictionaryArray.from_arrays([0], ["a", unused])) for unused in "bc"),
    ]
    assert [(writes(table), writes(table)) for table in tables] == [(True, False)] * len(tables)


def test_fields_do_not_count(writes):
    assert writes(table_of([[1]]))
    assert not writes(table_of([[1]]).with_fields(c=hr.Pad(0)).with_transform(print))


PRELUDE = """
import abc, collections, dataclasses, enum, functools, importlib, logging, os, re, sys, threading
import numpy as np
def f(rows):
    return {"out": [str(g())] * len(rows)}
"""

# Each defines g, in which the @@ becomes one number or another.
PROGRAMS = {
    "constant": "def g(): return @@",
    "inner function": "def g(): return [(lambda: n + @@)() for n in range(2)]",
    "default": "def g(n=@@): return n",
    "keyword default": "def g(*, n=@@): return n",
    "global": "N = @@\ndef g(): return [N for _ in 'a']",
    "closure": "g = (lambda n: lambda: n)(@@)",
    "attribute of a function": "def g(): return g.n\ng.n = @@",
    "recursion": "def g(n=2): return h(n)\ndef h(n): return g(n - 1) if n else @@",
    "partial": "g = functools.partial(max, 0, @@)",
    "memoized": "@functools.cache\ndef g(): return @@",
    "decorated by a library": "@np.errstate(all='ignore')\ndef g(): return @@",
    "set": "S = {'a', 'b', 'c', ('d', @@)}\ndef g(): return 'a' in S and 'b' in {'b', 'x', 'y'}",
    "order of a dict": "D = dict(sorted({'a': 'x', 'b': 'y'}.items(), reverse=@@ > 1))\ng = D.keys",
    "order of labels": "D = dict(sorted({'a': 0, 'b': 1}.items(), reverse=@@ > 1))\ng = D.keys",
    "vocabulary": "g = {word: int(word) for word in set(map(str, range(@@000)))}.__len__",
    "name of a function": "def h(): pass\nh.__name__ = 'h@@'\ndef g(): return h.__name__",
    "class attribute": "class C:\n  n = 0\nC.n = @@\ndef g(): return C().n",
    "metaclass": "class M(type):\n  n = @@\nclass C(metaclass=M): pass\ndef g(): return C.n",
    "made class": "C = dataclasses.make_dataclass('C', [('n', int, @@)])\ndef g(): return C().n",
    "subclass of set": "class S(set):\n  n = @@\ns = S('abc')\ndef g(): return s.n",
    "property": "class C:\n  n = property(lambda s: @@)\ndef g(): return C().n",
    "class method": "class C:\n  @classmethod\n  def n(c): return @@\ng = C.n",
    "array": "A = np.arange(8).reshape(2, 4)[:, @@]\ndef g(): return A",
    "compiled": "import pyarrow.compute as pc\nE = pc.field('c') > @@\ndef g(): return E",
    "assigned cached property": (
        "class C:\n  n = functools.cached_property(id)\nc = C()\nc.n = @@\ng = lambda: c.n"
    ),
    "pattern": "P = re.compile('a{@@}')\ndef g(): return P.sub('', 'aaa')",
    "lock and log": "L = threading.Lock(), logging.getLogger('x')\ndef g(): return len(L) + @@",
    "cycle": "A = [@@]\nA.append(A)\ndef g(): return A[0]",
    "counter": "C = collections.defaultdict(list, a=[@@])\ndef g(): return C['a']",
    "enum": "class E(enum.Enum):\n  A = @@\ndef g(): return E.A.value",
    "named tuple": "T = collections.namedtuple('T', 'n')(@@)\ndef g(): return T.n",
    "dataclass": "@dataclasses.dataclass\nclass C:\n  n: int = 0\ng = C(@@).__repr__",
    "slots": "class C:\n  __slots__ = 'n'\nc = C()\nc.n = @@\ndef g(): return c.n",
    "inherited": "class B(abc.ABC):\n  def __call__(s): return @@\nclass C(B): pass\ng = C()",
    "memoized call": "class C:\n  @functools.cache\n  def __call__(s): return @@\ng = C()",
    "cached property": (
        "class C:\n  @functools.cached_property\n  def n(s): return @@\nc = C()\ng = lambda: c.n"
    ),
}


@pytest.fixture
def mapped(monkeypatch):
    """A table that is mapped by the f of a module of the user's, which has that source."""

    def make(source, **scope):
        module = types.ModuleType("program")
        monkeypatch.setitem(sys.modules, "program", module)
        vars(module).update(scope)
        exec(PRELUDE + source, vars(module))
        return table_of([1, 2]).map(module.f)

    return make


@each("source", PROGRAMS)
def test_a_function_counts_with_all_that_it_uses(writes, mapped, source):
    table = mapped(source.replace("@@", "1"))
    assert writes(table)
    assert not writes(table)
    assert not writes(mapped("# moved down\n\nUNUSED = 5\n" + source.replace("@@", "1")))
    assert writes(mapped(source.replace("@@", "2")))


@pytest.mark.parametrize(
    "source",
    [
        "import own\ndef g(): return own.h()",
        "def g():\n  import own\n  return own.h()",
        "def g():\n  import own as other\n  return other.h()",
        "def g():\n  from own import h\n  return h()",
        "import own\ng = (lambda m: lambda: m.h())(own)",
    ],
)
def test_what_is_used_of_the_users_other_modules_counts(writes, mapped, monkeypatch, source):
    own = types.ModuleType("own")
    monkeypatch.setitem(sys.modules, "own", own)
    exec("N = 1\ndef h(): return N", vars(own))
    assert writes(mapped(source))
    own.unused = 1
    assert not writes(mapped(source))
    own.N = 2
    assert writes(mapped(source))


@pytest.mark.parametrize("first", ["m = own", "import own as m"])
def test_a_module_that_is_handed_on_counts_whole(writes, mapped, monkeypatch, first):
    own = types.ModuleType("own")
    monkeypatch.setitem(sys.modules, "own", own)
    own.a = own.b = 1
    table = mapped(f"def h(m): return m.b\ndef g():\n  {first}\n  return m.a + h(m)", own=own)
    assert (writes(table), writes(table)) == (True, False)
    own.b = 2
    assert writes(table)


def test_a_model_counts_by_its_weights(writes, mapped):
    model = torch.nn.Linear(1, 1)
    table = mapped("@torch.no_grad()\ndef g(): return m(torch.ones(1))", m=model, torch=torch)
    assert (writes(table), writes(table)) == (True, False)
    model.bias.data += 1
    assert writes(table)


def test_a_table_that_a_function_uses_counts(writes, mapped):
    tables = [mapped("def g(): return t[0]", t=table_of(np.array([n]))) for n in (1, 1, 2)]
    assert list(map(writes, tables)) == [True, False, True]


@pytest.mark.parametrize(
    "source",
    [
        "def g(): return os.environ['SCALE']",
        "NAME = 'SCALE'\ndef g(): return os.getenv(NAME)",
        "from os import environ\ndef g(): return [environ.get('SCALE') for _ in 'a']",
    ],
)
def test_the_environment_variables_that_a_function_names_count(writes, mapped, monkeypatch, source):
    monkeypatch.setenv("SCALE", "1")
    assert writes(mapped(source))
    monkeypatch.setenv("RANK", "3")
    assert not writes(mapped(source))
    monkeypatch.setenv("SCALE", "2")
    assert writes(mapped(source))


def test_the_arguments_of_the_program_count_if_a_function_reads_them(writes, mapped, monkeypatch):
    results = []
    for argument in "aab":
        monkeypatch.setattr(sys, "argv", ["train.py", argument])
        results.append(writes(mapped("def g(): return sys.argv[1]")))
    assert results == [True, False, True]


# In each, N can be examined and something else cannot.
UNKNOWN = {
    "generator": "G = (n for n in range(9))\ndef g(): return G and N",
    "member": "class C: pass\nc = C()\nc.g, c.n = (n for n in 'a'), N\ndef g(): return c.n",
    "refusal": "class C:\n  __reduce__ = None\nc = C()\nc.n = N\ndef g(): return c.n",
    "eval": "def g(): return eval('0') + N",
    "import by name": "def g(): return importlib.import_module('re') and N",
    "module by name": "def g(): return sys.modules['re'] and N",
    "variable by name": "def h(name): return os.getenv(name)\ndef g(): return h('A'), N",
}


@each("source", UNKNOWN)
def test_what_cannot_be_examined_is_built_each_time_with_a_warning(
    writes, mapped, tmp_path, source
):
    results = []
    for n in 1, 1, 2:
        table = mapped(source, N=n)
        with pytest.warns(RuntimeWarning, match="rewritten each time.* pass key="):
            results.append(writes(table))
        assert pa.table(hr.read_arrow(tmp_path / "cache.arrow")).equals(pa.table(table))
    assert results == [True, False, True]  # a file is not replaced with an identical one


@each("source", UNKNOWN)
def test_a_key_stands_for_what_cannot_be_examined_and_the_rest_still_counts(writes, mapped, source):
    runs = [(1, "a"), (1, "a"), (1, "b"), (2, "b")]
    assert [writes(mapped(source, N=n), key=key) for n, key in runs] == [True, False, True, True]


def test_a_key_is_part_of_the_fingerprint(writes):
    keys = [None, 0, "", "0", b"0", {"a": [1]}, {"a": [2]}, np.arange(3), None]
    results = [[writes(table_of([1]), key=key) for _ in range(2)] for key in keys]
    assert results == [[True, False]] * len(keys)


def test_a_key_that_cannot_be_examined_is_refused(writes):
    with pytest.raises(TypeError, match=r"key must be .* but has a generator"):
        writes(table_of([1]), key=[(n for n in range(2))])


@pytest.mark.parametrize("key", [None, "a"])
def test_no_key_stands_for_an_object_that_is_too_deep(writes, mapped, key):
    for n in 1, 2:
        table = mapped("A = []\nfor _ in range(5000): A = [A]\ndef g(): return len(A) + N", N=n)
        with pytest.warns(RuntimeWarning, match="nested too deeply"):
            assert writes(table, key=key)


def test_neither_the_file_nor_the_warning_has_a_secret(writes, mapped, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    source = """
class Client:
    def __reduce__(self): raise TypeError(f"cannot pickle the client of {PASSWORD}")
client = Client()
def g(): return client and len(os.environ["TOKEN"] + PASSWORD)
"""
    with pytest.warns(RuntimeWarning, match="a Client") as caught:
        writes(mapped(source, PASSWORD="hunter2"))
    assert "hunter2" not in str(caught[0].message)
    assert writes(mapped(source, PASSWORD="hunter2"), key="hunter2")
    assert b"hunter2" not in (tmp_path / "cache.arrow").read_bytes()


def test_another_run_from_another_folder_reuses_every_cache(tmp_path):
    script = f"""
        import sys, pyarrow as pa, headrace as hr
        for number, source in enumerate({list(PROGRAMS.values())!r}):
            exec(compile({PRELUDE!r} + source.replace("@@", "1"), __file__, "exec"))
            hr.from_arrow(pa.table({{"c": [1]}})).map(f).cache(f"{{sys.argv[1]}}/{{number}}")
    """
    caches, contents = tmp_path / "caches", []
    for seed in "12":
        (tmp_path / f"{seed}.py").write_text(textwrap.dedent(script))
        command = [sys.executable, "-W", "error::RuntimeWarning", tmp_path / f"{seed}.py", caches]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
        contents.append([(caches / str(n)).read_bytes() for n in range(len(PROGRAMS))])
    assert [name for name, a, b in zip(PROGRAMS, *contents, strict=True) if a != b] == []


@pytest.mark.parametrize("source", ["def tool(day: {}): ...", "class tool:\n    day: {}"])
def test_annotations_count(writes, source):
    for kind, is_new in [("int", True), ("int", False), ("str", True)]:
        scope = {"__name__": "__main__"}
        exec(source.format(kind), scope)
        exec("def f(batch): return {'y': [str(tool.__annotations__)]}", scope)
        assert writes(table_of([1]).map(scope["f"])) == is_new
