"""Source is found wherever people keep it, and is never trusted if it is not the code's own."""

import ast
import linecache
import runpy
import sys
import zipfile
import zipimport
from importlib.util import module_from_spec

import pytest

import dy2st
from dy2st.convert import NoSource, convert_function

TEXT = """\
import dy2st

def größer(x):
    if x > 0:
        return x * 2
    return -x

@dy2st.to_static
def f(x):
    while x > 10:
        x = x - 10
    return größer(x), "é", '''
flush'''
"""
UNDECORATED = TEXT.replace("@dy2st.to_static\n", "")


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


def load(path, data):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return runpy.run_path(str(path))


def check(compiled, expected=(6.0, 4.0)):
    results = [compiled(dy2st.to_tensor(value)) for value in (23.0, -4.0)]
    assert [(float(y), *rest) for y, *rest in results] == [(y, "é", "\nflush") for y in expected]
    assert compiled.get_traced_count() == 1
    assert "_jst.while_(lambda: x > 10, while_body)" in compiled.code


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("    ", "\t").encode(),
        ("# -*- coding: latin-1 -*-\n" + TEXT).encode("latin-1"),
        ("\f\n# \u2028\n" + TEXT.rstrip()).encode(),
    ],
    ids=["crlf", "cr", "bom", "tabs", "coding line", "form feed and no last newline"],
)
def test_files_as_people_save_them(data, tmp_path):
    folder = tmp_path / "my modèls"
    folder.mkdir()

    check(load(folder / "model.py", data)["f"])


def test_a_module_in_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("zipped.py", ("# coding: latin-1\n" + TEXT).encode("latin-1"))
    spec = zipimport.zipimporter(str(tmp_path / "code.zip")).find_spec("zipped")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)

    check(module.f)


@pytest.mark.parametrize("by_statement", [False, True])
def test_a_notebook_cell(by_statement, monkeypatch):
    cell, name = TEXT.replace("-x", "dy2st.abs(x)"), f"<ipython-input-3-{by_statement}>"
    monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(True), name))
    namespace, body = {"__name__": "__main__"}, ast.parse(cell).body
    for statements in [[each] for each in body] if by_statement else [body]:
        exec(compile(ast.Module(statements, []), name, "exec"), namespace)

    check(namespace["f"])


def test_an_edit_after_decoration_does_no_harm(tmp_path):
    compiled = load(tmp_path / "model.py", TEXT)["f"]
    reloaded = load(tmp_path / "model.py", "\n\n" + TEXT.replace("* 2", "* 300"))["f"]

    check(compiled)
    check(reloaded, (900.0, 4.0))


def test_an_edit_elsewhere_in_the_file_does_no_harm(tmp_path):
    function = load(tmp_path / "model.py", UNDECORATED)["f"]
    (tmp_path / "model.py").write_bytes(("def f(x):\n    return x\n\n" + UNDECORATED).encode())

    check(dy2st.to_static(function))


@pytest.mark.parametrize(
    "new",
    [UNDECORATED.replace("> 10", "> 10.0"), "def f(:", "x = 1"],
    ids=["constant", "broken", "gone"],
)
def test_an_edited_function_is_not_taken_for_the_old_one(new, tmp_path):
    function = load(tmp_path / "model.py", UNDECORATED)["f"]
    (tmp_path / "model.py").write_bytes(new.encode())

    with pytest.raises(NoSource, match="model.py has changed since it was imported"):
        convert_function(function)


def test_code_from_exec_or_a_deleted_file_says_so(tmp_path):
    namespace = {}
    exec(UNDECORATED, namespace)
    deleted = load(tmp_path / "gone.py", UNDECORATED)["f"]
    (tmp_path / "gone.py").unlink()

    with pytest.raises(NoSource, match="`exec`"):
        convert_function(namespace["f"])
    with pytest.raises(NoSource, match="gone.py cannot be read"):
        convert_function(deleted)


def test_straight_line_code_compiles_without_source():
    namespace = {}
    exec("def f(x):\n    return x * x + 1", namespace)
    compiled = dy2st.to_static(namespace["f"])

    assert [float(compiled(dy2st.to_tensor(v))) for v in (2.0, 3.0)] == [5.0, 10.0]
    assert compiled.get_traced_count() == 1


def test_code_without_source_sees_a_changed_global():
    namespace = {"scale": 2.0}
    exec("def f(x):\n    return x * scale", namespace)
    compiled = dy2st.to_static(namespace["f"])
    first = float(compiled(dy2st.to_tensor(1.0)))
    namespace["scale"] = 5.0

    assert (first, float(compiled(dy2st.to_tensor(1.0)))) == (2.0, 5.0)


def test_a_tensor_condition_without_source_names_the_cause():
    namespace = {}
    exec(TEXT, namespace)

    with pytest.raises(dy2st.jit.StagingError, match="source of `f` is not available"):
        namespace["f"](dy2st.to_tensor(1.0))


def test_lambdas_on_one_line_are_told_apart():
    one, two, nested = (lambda x: x and 1), (lambda x: x and 2), (lambda x: lambda y: x and y)

    assert [convert_function(f)(9) for f in (one, two)] == [1, 2]
    assert convert_function(nested)(1)(3) == convert_function(nested(1))(3) == 3


def test_a_function_whose_asserts_pytest_rewrote():
    limit = 3

    def positive(x):
        for _ in range(2):
            assert (
                0 < x < limit  # over several lines
                and isinstance(x, int)
            ), f"bad {x}"
        assert all(i >= 0 for i in [x])
        return x + 1

    converted = convert_function(positive)

    assert converted(1) == 2
    with pytest.raises(AssertionError, match="^bad 5$"):
        converted(5)


def test_methods_keep_super_and_private_names():
    class Base:
        def size(self):
            return 1

    class _Child(Base):
        __extra = 10

        def size(self, deep=True):
            if deep:
                return super().size() + self.__extra + _Child.size(self, False)
            return (lambda: self.__extra)()

    assert convert_function(_Child.size)(_Child()) == 21


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in Python 3.12")
def test_type_parameters(tmp_path):
    check(load(tmp_path / "model.py", TEXT.replace("(x):", "[T](x: T) -> T:"))["f"])


PYTHON_314 = """import dataclasses, functools
import dy2st

def double(x: Undefined) -> AlsoUndefined:
    return x * 2 if x.sum() > 0 else x

def f(x: Undefined):
    @dataclasses.dataclass
    class Options:
        shift: int = 2
        unused: Undefined = None

    def inner(y: Undefined):
        return double(y) + Options().shift

    pairs = map(lambda a, b: inner(a * b), [x, x], [1, 2], strict=True)
    kept = [item for item in pairs if item.sum() > 0]
    return functools.reduce(lambda a, b: a + b, kept, initial=x)
"""


@pytest.mark.skipif(sys.version_info < (3, 14), reason="it is written in Python 3.14")
def test_lazy_annotations_and_new_keywords_of_python_314(tmp_path):
    (tmp_path / "model.py").write_text(PYTHON_314)
    function = runpy.run_path(str(tmp_path / "model.py"))["f"]
    compiled = dy2st.to_static(function, [dy2st.static.InputSpec([None])])

    for value in (1.0, -1.5, -5.0):
        x = dy2st.to_tensor([value])
        assert compiled(x).tolist() == function(x).tolist()
