"""`to_static` works on source wherever and however it is kept, and says so when there is none."""

import linecache
import runpy
import sys
import zipfile
import zipimport
from importlib.util import module_from_spec

import pytest

import dy2st

TEXT = """import dy2st

def größer(x):
    if x > 0:
        return x * 2
    return -x

@dy2st.to_static
def f(x):
    while x > 10:
        x = x - 10
    return größer(x)
"""


def check(compiled):
    assert [float(compiled(dy2st.to_tensor(v))) for v in (23.0, -4.0)] == [6.0, 4.0]
    assert compiled.get_traced_count() == 1


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        ("# coding: latin-1\n" + TEXT.replace("    ", "\t")).encode("latin-1"),
    ],
    ids=["crlf and bom", "tabs and a coding line"],
)
def test_a_file_as_people_save_it(data, tmp_path):
    path = tmp_path / "my modèls" / "model.py"
    path.parent.mkdir()
    path.write_bytes(data)

    check(runpy.run_path(str(path))["f"])


def test_a_file_edited_between_import_and_the_first_call(tmp_path):
    path = tmp_path / "model.py"
    path.write_bytes(TEXT.encode())
    compiled = runpy.run_path(str(path))["f"]
    path.write_bytes(("\n\n" + TEXT.replace("* 2", "* 300").replace("10", "7")).encode())

    check(compiled)


def test_a_module_in_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("zipped.py", TEXT)
    spec = zipimport.zipimporter(str(tmp_path / "code.zip")).find_spec("zipped")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)

    check(module.f)


def test_a_notebook_cell(monkeypatch):
    name, namespace = "<ipython-input-3-0a1b>", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, name, (len(TEXT), None, TEXT.splitlines(True), name))
    exec(compile(TEXT, name, "exec"), namespace)

    check(namespace["f"])


def test_a_converted_file_compiles_too(tmp_path, launch):
    (tmp_path / "model.py").write_bytes(TEXT.encode())
    launch(None, "-m", "dy2st", "convert", "model.py", "-o", "converted.py", cwd=tmp_path)

    check(runpy.run_path(str(tmp_path / "converted.py"))["f"])


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in Python 3.12")
def test_type_parameters(tmp_path):
    path = tmp_path / "model.py"
    path.write_bytes(TEXT.replace("(x):", "[T](x: T) -> T:").encode())

    check(runpy.run_path(str(path))["f"])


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
