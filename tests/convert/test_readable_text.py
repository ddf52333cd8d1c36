"""What the readable form looks like."""

import ast
import io
import re
import runpy
import sysconfig
import tokenize
from pathlib import Path

import pytest

import dy2st
from dy2st.convert import convert_source

ROOT = Path(__file__).parents[2]
STDLIB = Path(sysconfig.get_path("stdlib"))

WRITTEN = '''\
#!/usr/bin/env python
"""A solver."""

import math

LIMIT = 0x10  # trips


def solve(x, rate: float = 1e-1):
    """Step until small.

    Or until it blows up.
    """
    # The main loop.
    while x.max() > 1e-3 and not x.isnan().any():  # a tensor
        if x.max() > 1e6:
            return x, "diverged"
        else:  # the usual case
            x = step(
                x,
                rate,  # fixed
            )
    return [each for each in x if each] if rate else None
# The end.
'''
READABLE = '''\
#!/usr/bin/env python
"""A solver."""

import math
import dy2st_core.converted.control_flow as _jst

LIMIT = 0x10  # trips


def solve(x, rate: float = 1e-1):
    """Step until small.

    Or until it blows up.
    """

    # The main loop.
    def while_statement():
        def while_body():
            def if_true():
                return _jst.Return((x, "diverged"))

            def if_false():
                nonlocal x
                # the usual case
                x = step(
                    x,
                    rate,  # fixed
                )

            return _jst.if_(x.max() > 1e6, if_true, if_false)

        return _jst.while_(lambda: x.max() > 1e-3 and not x.isnan().any(), while_body)  # a tensor

    def after_while():
        return _jst.Return([each for each in x if each] if rate else None)

    return _jst.result(_jst.run(while_statement, after_while))
# The end.
'''


def comments(text):
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    return sorted(token.string.rstrip() for token in tokens if token.type == tokenize.COMMENT)


def test_control_flow_becomes_named_functions_and_the_rest_stays_as_written():
    assert convert_source(WRITTEN, "solver.py") == READABLE


def test_the_manual_shows_what_its_example_converts_to(tmp_path):
    page = (ROOT / "docs" / "conversion.md").read_text()
    example, shown = re.findall(r"^```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[:2]
    (tmp_path / "example.py").write_text(example)

    assert runpy.run_path(str(tmp_path / "example.py"))["solve"].code == shown


def test_gpt_forward_needs_two_operator_calls():
    model = runpy.run_path(str(ROOT / "examples" / "train_gpt.py"))["GPT"](2, 8, 2, 0.0)
    forward = dy2st.to_static(model).forward

    assert re.findall(r"_jst\.(\w+)", forward.code) == ["if_", "for_"]
    assert "x = x + F.sigmoid(score) * self.run_block(index, x)\n" in forward.code
    assert "_jst.call(" in forward.full_code
    assert max(map(len, forward.full_code.split("\n"))) <= 100


def test_a_file_with_no_control_flow_comes_out_as_it_went_in():
    text = "import math\n\nx = [\n  1,  # one\n]\n\n\ndef f(a = 'b'):\n    return a and (x)\n"

    assert convert_source(text, "plain.py") == text
    assert convert_source("", "empty.py") == ""


@pytest.mark.parametrize(
    ("line", "wrapped"),
    [
        ("y = A + B * C", "y = (\n    A\n    + B * C\n)"),
        ("y = f(A, -B, *C)", "y = f(\n    A,\n    -B,\n    *C\n)"),
        ("y = [A for A in B if C]", "y = [\n    A\n    for A in B\n    if C\n]"),
        ("y = lambda A=1, B=2: f(C)", "y = lambda A=1, B=2: f(\n    C\n)"),
        ("global A, B, C", "global A, B, \\\n    C"),
        ("assert A, 'B' 'C'", "assert A, (\n    'B' 'C'\n)"),
    ],
)
def test_long_lines_break_at_their_loosest_operator(line, wrapped):
    def lengthen(text):
        return re.sub("[ABC]", lambda found: found[0] * 40, text) + "\n"

    assert convert_source(lengthen(line), "long.py") == lengthen(wrapped)


def test_a_coding_line_tells_the_truth():
    assert convert_source("# coding: latin-1\nx = 'é'\n", "f.py") == "# coding: utf-8\nx = 'é'\n"


@pytest.mark.parametrize(
    "path",
    [
        ROOT / "tests" / "convert" / "python_samples.py",
        *(
            pytest.param(path, marks=pytest.mark.slow)
            for path in sorted(ROOT.glob("examples/*.py"))
        ),
        *(
            pytest.param(STDLIB / f"{name}.py", marks=pytest.mark.slow)
            for name in ("argparse", "dataclasses", "tokenize", "traceback")
        ),
    ],
    ids=lambda path: path.stem,
)
def test_a_dump_loses_no_comment_and_converts_to_itself(path):
    text = path.read_text(encoding="utf-8")
    readable = convert_source(text, path.name)

    assert ast.get_docstring(ast.parse(readable)) == ast.get_docstring(ast.parse(text))
    assert comments(readable) == comments(text)
    assert convert_source(readable, path.name) == readable
