"""Source is found wherever people keep it, and is never trusted if it is not the code's own."""

import ast
import linecache
import runpy
import zipfile
import zipimport
from importlib.util import module_from_spec

import pytest

from dy2st.convert import NoSource, convert_function, is_converted, remember_source

TEXT = 'def f(größe):\n    if größe > 0:\n        return "é"\n    return """\nflush"""\n'


def load(path, data):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return runpy.run_path(str(path))


def check(function):
    converted = convert_function(function)
    assert converted is not function and is_converted(converted)
    assert [converted(1), converted(0)] == ["é", "\nflush"]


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


def test_a_notebook_cell_that_is_compiled_statement_by_statement(monkeypatch):
    cell, name = "import math\ndef f(x):\n    return math.floor(x) if x else 0\n", "<cell-1>"
    monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(True), name))
    namespace = {}
    for statement in ast.parse(cell).body:
        exec(compile(ast.Module([statement], []), name, "exec"), namespace)

    assert convert_function(namespace["f"])(2.5) == 2


def test_an_edit_after_decoration_does_no_harm(tmp_path):
    function = load(tmp_path / "model.py", TEXT)["f"]
    remember_source(function)
    reloaded = load(tmp_path / "model.py", TEXT.replace("> 0", "> 100"))["f"]

    check(function)
    assert convert_function(reloaded)(1) == "\nflush"


def test_an_edit_elsewhere_in_the_file_does_no_harm(tmp_path):
    function = load(tmp_path / "model.py", TEXT)["f"]
    (tmp_path / "model.py").write_bytes(("def f(x):\n    return x\n\n" + TEXT).encode())

    check(function)


@pytest.mark.parametrize("new", [TEXT.replace("> 0", "> 0.0"), "def f(:", "x = 1"])
def test_an_edited_function_is_not_taken_for_the_old_one(new, tmp_path):
    function = load(tmp_path / "model.py", TEXT)["f"]
    (tmp_path / "model.py").write_bytes(new.encode())

    with pytest.raises(NoSource, match="model.py has changed since it was imported"):
        convert_function(function)


def test_code_from_exec_or_a_deleted_file_says_so(tmp_path):
    namespace = {}
    exec(TEXT, namespace)
    deleted = load(tmp_path / "gone.py", TEXT)["f"]
    (tmp_path / "gone.py").unlink()

    with pytest.raises(NoSource, match="`exec`"):
        convert_function(namespace["f"])
    with pytest.raises(NoSource, match="gone.py cannot be read"):
        convert_function(deleted)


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
