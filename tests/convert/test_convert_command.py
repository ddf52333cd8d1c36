"""`dy2st convert`."""

import runpy

import pytest

from dy2st.cli import main

MODEL = '''"""A model."""
from __future__ import annotations

def clip(x):
    if x > 1:
        return 1
    return x

class A:
    def forward(self, x):
        while x > 1:
            x /= 2
        return x

class B:
    def forward(self, x):
        return x or "é"
'''


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "my model.py"
    path.write_bytes(MODEL.replace("\n", "\r\n").encode("utf-8-sig"))
    return path


@pytest.mark.parametrize("options", [[], ["--full"]])
def test_the_output_can_be_imported_in_place_of_the_file(options, model, tmp_path):
    assert main(["convert", str(model), *options, "-o", str(tmp_path / "out.py")]) == 0

    converted = runpy.run_path(str(tmp_path / "out.py"))
    assert converted["__doc__"] == "A model."
    assert converted["clip"](5) == 1
    assert (converted["A"]().forward(6), converted["B"]().forward(0)) == (0.75, "é")


def test_the_file_is_not_run(model, launch):
    model.write_text("raise SystemExit(3)\n" + MODEL.split("annotations")[1], encoding="utf-8")

    assert "_jst.while_(" in launch(None, "-m", "dy2st", "convert", model).stdout


def test_one_function_can_be_chosen(model, capsys):
    assert main(["convert", str(model), "--function", "A.forward"]) == 0

    printed = capsys.readouterr().out
    assert "_jst.while_(" in printed and "clip" not in printed and "é" not in printed


def test_full_shows_the_instrumentation_of_expressions(model, capsys):
    main(["convert", str(model)])
    readable = capsys.readouterr().out
    main(["convert", str(model), "--full"])

    assert 'return x or "é"' in readable
    assert "return _jst.or_(x, lambda: 'é')" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "No such file"),
        (b"def f(:\n", [], "bad.py:1: syntax error"),
        (b"x = 1\nbreak\n", [], "bad.py:2: syntax error"),
        (b"x = 1\0", [], "null bytes"),
        (b"x = '\xe9'\n", [], "save it as UTF-8"),
        ("x = 1\n".encode("utf-16"), [], "is UTF-16"),
        (MODEL.encode(), ["--function", "step"], "no function named 'step'; it defines clip, A"),
        (MODEL.encode(), ["--function", "forward"], "any of A.forward, B.forward"),
        (MODEL.encode(), ["-o", "missing/out.py"], "cannot write"),
        (MODEL.encode(), ["-o", "bad.py"], "is the input file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_clear_line(content, options, message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if content is not None:
        (tmp_path / "bad.py").write_bytes(content)

    assert main(["convert", "bad.py", *options]) == 1

    printed = capsys.readouterr()
    assert message in printed.err and printed.err.count("\n") == 1 and not printed.out


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])

    assert capsys.readouterr().out.startswith("dy2st 0.")
