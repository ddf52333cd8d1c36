"""The source of random programs, none of which may be refused.

A program has vectors `a`, `b` and `c`, which it rebinds and aliases; a Python int `k`; a tensor `m`
that it writes in place and also knows as `alias`; a list `items`; and a layer `box` with state.
It makes objects and optimizers, hooks tensors, and chooses among items whose gradients are NaN.
Values stay small, loops end, and thresholds are odd numbers, so rounding does not pick a branch.
"""

import math
import random
import re
import textwrap
from dataclasses import dataclass, replace

PRELUDE = """
import dy2st
from random_program_parts import Box, Pair, Reversed, hooked, poisoned, refined
"""

START = """\
a, b, c, k = x * 0.9, y * 1.1, x - y, 0
m = x + y
alias = m
items = [a * 0.5]
marks = {}
"""

OPERANDS = ["a", "b", "c", "x", "box.w", "box.v", "box.last", "box.table['kept']"]
READS = ["(m * 0.5)", "(alias - 0.1)", "(box.total * 0.1)", "(items[-1] * 1.0)"]
UNARY = ["dy2st.tanh({})", "dy2st.sin({})", "(-{})", "({} * 0.7)", "({} + 0.1 * k)", "{}.flip(0)"]
BINARY = ["({} + {})", "({} - {})", "dy2st.sin({} * {})", "({} * {}.mean().tanh())"]
SPECIAL = [
    "Pair({}, {}).mixed()",
    "Reversed.apply(box, {} + {})",
    "hooked(box, {} - {})",
    "sorted([{}, poisoned(box.v), {}], key=lambda t: t[0])[1]",
    "[poisoned(x), {}, {}][1 + int(n) % 2]",
    "max([{}, {}, poisoned(y)], key=lambda t: t[1])",
    "(items[int(n) % len(items)] + {} * 0.1 + {} * 0.1)",
    "(refined({}, dy2st.optimizer.Momentum) + {})",
    "(refined({}, dy2st.optimizer.Adam) + {})",
    "(dy2st.nn.functional.dropout({}, box.rate) * 0.5 + {})",
]
THRESHOLDS = ["0.1371", "-0.2913", "0.6177", "-0.0419"]


@dataclass(frozen=True)
class Place:
    """Where a statement stands."""

    depth: int
    helpers: int  # how many helper functions it may call
    in_loop: bool = False
    counters: tuple[str, ...] = ()


class Writer:
    """Draws one program."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = 0

    def pick(self, *options):
        return self.random.choice(options)

    def fresh(self, hint):
        self.names += 1
        return f"{hint}{self.names}"

    def vector(self, place, depth=2):
        compound = ("unary", "binary", "binary", "choice", "call", "counter", "special")
        kind = self.pick(*["operand"] * 5, "read", "read", *(compound if depth else ()))

        def inner():
            return self.vector(place, depth - 1)

        if kind == "read":
            return self.pick(*READS)
        if kind == "unary":
            return self.pick(*UNARY).format(inner())
        if kind == "binary":
            return self.pick(*BINARY).format(inner(), inner())
        if kind == "special":
            return self.pick(*SPECIAL).format(inner(), inner())
        if kind == "choice":
            return f"({inner()} if {self.condition(place, depth - 1)} else {inner()})"
        if kind == "call" and place.helpers:
            return f"helper{self.pick(*range(place.helpers))}(box, {inner()}, {inner()}, n)[0]"
        if kind == "counter" and place.counters:
            return f"({inner()} + 0.25 * {self.pick(*place.counters)})"
        return self.pick(*OPERANDS)

    def condition(self, place, depth=1):
        compound = ("and", "or", "not") if depth else ()
        kind = self.pick("sum", "sum", "element", "chain", "integer", *compound)
        if kind in ("and", "or"):
            return f"({self.condition(place, depth - 1)} {kind} {self.condition(place, depth - 1)})"
        if kind == "not":
            return f"(not {self.condition(place, depth - 1)})"
        if kind == "integer":
            subject = self.pick("k", "n", "box.count", "len(items)", *place.counters)
            return f"{subject} {self.pick('% 2 == 0', '> 1', '== 1', '< 3')}"
        value = self.vector(place, 0)
        if kind == "chain":
            return f"-0.5231 < {value}.mean() < {self.pick(*THRESHOLDS)}"
        part = ".sum()" if kind == "sum" else f"[{self.pick(0, 1, 2)}]"
        return f"{value}{part} {self.pick('>', '<')} {self.pick(*THRESHOLDS)}"

    def block(self, place, *, may_jump=True, least=1):
        count = least + self.pick(0, 0, 1, 2)
        text = "".join(self.statement(place) for _ in range(count))
        jumps = ("break", "continue") * 2 if place.in_loop else ()
        if may_jump and (jump := self.pick("", "", "", "", "return", *jumps)):
            text += (
                f"return {self.vector(place, 1)}, k, a, marks\n"
                if jump == "return"
                else f"{jump}\n"
            )
        return text

    def clause(self, heading, place, first="", **options):
        body = first + self.block(replace(place, depth=place.depth - 1), **options)
        return f"{heading}:\n{textwrap.indent(body, '    ')}"

    def statement(self, place):
        simple = (self.assignment, self.assignment, self.write)
        compound = (self.branch, self.branch, self.loop, self.loop, self.other_compound)
        return self.pick(*simple, *(compound if place.depth > 0 else ()))(place)

    def fill(self, form, place):
        """`form` with each VECTOR and CONDITION drawn, and NAME a variable, the same throughout."""
        if "NAME" in form:
            form = form.replace("NAME", self.pick("a", "b", "c"))
        while "VECTOR" in form:
            form = form.replace("VECTOR", self.vector(place), 1)
        while "CONDITION" in form:
            form = form.replace("CONDITION", self.condition(place), 1)
        return form + "\n"

    def assignment(self, place):
        form = self.pick(
            "NAME = VECTOR",
            "NAME = dy2st.tanh(VECTOR)",
            "NAME = NAME * 0.5 + dy2st.sin(VECTOR)",
            "a, b = b, a",
            "a, b, c = c, VECTOR, b",
            "k += 1",
            "k = (2 * k + 1) % 5",
            "k += 1 if CONDITION else 2",
            "NAME = NAME.detach()",
            "NAME = dy2st.stack(items).mean(0)",
            "NAME = dy2st.stack([x] + [t * 0.5 for t in (a, b) if t.sum() > 0.1371]).mean(0)",
        )
        return self.fill(form, place)

    def write(self, place):
        form = self.pick(
            "box.last = dy2st.tanh(VECTOR)",
            "box.table['kept'] = VECTOR * 0.9",
            "box.count += 1",
            "box.total.add_(dy2st.tanh(VECTOR).detach())",
            "m[1] = VECTOR[0]",
            "alias[:2] = VECTOR[1:] * 0.5",
            "m.add_(dy2st.sin(VECTOR))",
            "m[n % 3] += 0.25",
            "NAME = NAME * 1.0\nNAME[0] = b[2] * 0.5",
            "items.append(dy2st.tanh(VECTOR))",
            "print(k, box.count)",
            "if len(items) > 1:\n    items.pop()",
            "items.append(NAME)",
            "marks['up'] = k",
            "marks['down'] = marks.get('down', 0.5) + 1",
        )
        return self.fill(form, place)

    def branch(self, place):
        text = self.clause(f"if {self.condition(place)}", place)
        for heading in self.pick((), ("else",), ("elif",), ("elif", "else")):
            test = f" {self.condition(place)}" if heading == "elif" else ""
            text += self.clause(heading + test, place)
        return text

    def loop(self, place):
        i = self.fresh("i")
        inside = replace(place, in_loop=True, counters=(*place.counters, i))
        kind = self.pick("range(2)", "range(n)", "range(n, 0, -2)", "(2, 0)", "while", "forever")
        if kind == "while":
            heading = f"while {i} < 3 and {self.condition(place)}"
            text = f"{i} = 0\n" + self.clause(heading, inside, f"{i} += 1\n")
        elif kind == "forever":
            first = f"{i} += 1\nif {i} > n:\n    break\n"
            return f"{i} = 0\n" + self.clause("while True", inside, first)
        else:
            text = self.clause(f"for {i} in {kind}", inside)
        return text + (self.clause("else", place) if self.pick(False, False, True) else "")

    def other_compound(self, place):
        kind = self.pick("match", "finally", "no_grad", "closure")
        if kind == "match":
            cases = ["case 0", f"case 1 | 2 if {self.condition(place)}", "case _"]
            body = "".join(self.clause(case, place) for case in cases[: self.pick(1, 2, 3)])
            return f"match {self.pick('n', 'k')}:\n{textwrap.indent(body, '    ')}"
        if kind == "finally":
            return self.clause("try", place) + "finally:\n    box.count += 1\n"
        if kind == "no_grad":
            return "with dy2st.no_grad():\n    " + self.fill("NAME = VECTOR * 0.5", place)
        name = self.fresh("update")
        body = self.fill("nonlocal NAME, k\nif CONDITION:\n    NAME = VECTOR\n    k += 1", place)
        return f"def {name}():\n{textwrap.indent(body, '    ')}{name}()\n"

    def function(self, name, place):
        body = START + self.block(place, may_jump=False, least=place.depth - 1 or 1)
        body += "return a + b * 0.5 + c * 0.25 + m * 0.125 + items[-1], k, b, marks\n"
        return f"\n\ndef {name}(box, x, y, n):\n{textwrap.indent(body, '    ')}"


def program_for(seed):
    """The source of `program(box, x, y, n)` and its helpers, to follow PRELUDE."""
    writer = Writer(seed)
    # Most are short: those cost least, and show a fault most plainly.
    most_lines = writer.pick(*[20] * 10, *[30] * 6, 50, 50, 50, math.inf)
    while True:
        helpers = writer.pick(0, 0, 1, 2)
        text = "".join(writer.function(f"helper{i}", Place(1, i)) for i in range(helpers))
        text += writer.function("program", Place(writer.pick(1, 2, 2, 3), helpers))
        if text.count("\n") <= most_lines and re.search(r"\b(if|for|while|match)\b", text):
            return text
