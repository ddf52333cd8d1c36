"""Awkward Python. Each sample takes a number and `note`, which logs a value and returns it."""

# ruff: noqa: B012, B018, B023, E731, F821
import contextlib
import functools

total = 0


def loops_with_jumps_and_else(n, note):
    for i in range(n):
        j = 0
        while j < i:
            j += 1
            if j == 2:
                continue
            if i + j == 7:
                break
            if i * j == 3 and n == 4:
                return "early"
            note((i, j))
        else:
            if i == 1:
                continue
            if i == 2 and n == 3:
                break
        note(i)
    else:
        return "exhausted"
    return i


def try_else_runs_only_on_fall_through(n, note):
    for i in range(4):
        try:
            if i == n:
                continue
            if i + 3 == n:
                return "body"
            1 / (i - 1)
        except ZeroDivisionError:
            if n == 2:
                break
            note("handled")
        else:
            if i == 3:
                raise ZeroDivisionError("from else")
            note("else")
        finally:
            note(i)
        note("after")


def jumps_in_finally_win(n, note):
    for i in range(3):
        try:
            if i == 1:
                return "body"
            note(1 / n)
        finally:
            for j in range(3):
                if j == n:
                    break
                if n == 5:
                    return "inner"
            if n == 2:
                continue
            if n < 2:
                break
        note("after")
    return "end"


def with_may_swallow_a_return(n, note):
    if n < 3:
        with contextlib.suppress(ZeroDivisionError):
            if n < 2:
                return 1 / n
            note("inside")
    note("after")


def bare_raise_and_handler_names(n, note):
    if n:
        try:
            raise KeyError(n)
        except KeyError as error:
            if n == 1:
                raise
            note(error.args)
    return error


def exception_groups(n, note):
    try:
        if n % 2:
            return "odd"
        raise ExceptionGroup("both", [KeyError(), ValueError()])
    except* KeyError:
        if n:
            note("key")
    except* ValueError:
        note("value")
    return "even"


def unset_locals(n, note):
    if n > 3:
        x = 1
    y = 2
    if n == 5:
        del y
    if n == 1:
        try:
            x
        except UnboundLocalError:
            return "caught"
    return (n != 2 and x), (n and y)


def annotations_make_locals(n, note):
    total: int
    if n:
        size: never_evaluated = n
        note(size)
    return size if n > 2 else total


def globals_and_nonlocals(n, note):
    count = 0

    def bump():
        if n % 2:
            nonlocal count
            count += n

    if n:
        global total
        total = n
        bump()
        n > 2 and (total := -n)
        return total, count


def short_circuits_and_chains(n, note):
    return (
        note(n) and note(n - 1) and note(n - 2) or note("last"),
        note(1) < note(n) <= note(4) != note(n + 1),
        note(n) in (1, note(2)) is not None,
        not n,
        note("a") if n not in [3] else note("b"),
    )


def walrus_binds_in_the_function(n, note):
    while (n := n - 1) > 2 and (last := n):
        note(last)
    squares = [square for i in range(n) if (square := i * i) or [deep := j for j in "ab"]]
    found = any((seen := i) > 0 for i in range(3))
    double = lambda v: v and (w := 2 * v) and w + 1
    return squares, found, seen, double(n), square, deep


def comprehensions_keep_their_scope_and_order(n, note):
    i = "outer"
    table = {note(i): note(-i) for i in range(n) if i % 2 if i != 3}
    nested = [[(i, j) for j in range(i)] for i in [i for i in range(n)]]  # noqa: C416
    late = [f() for f in [lambda: i for i in range(n)]]
    lazy = (note(k * n) for k in [j + 1 for j in range(2)])
    shadow = list(n for n in range(n))  # noqa: C400
    return i, table, nested, late, {a + b for a, b in table.items()}, next(lazy), shadow


def augmented_targets_are_evaluated_once(n, note):
    class Recorder:
        value = 1

        def __getitem__(self, key):
            return note(repr(key))

        def __setitem__(self, key, value):
            note((repr(key), value))

    box, items = Recorder(), [1]
    alias = items
    items += [n]
    (note("box") and box)[note(n) : note(2), ..., *note([3, 4])] += note("!")
    box.value <<= n
    box.value **= 2
    return alias, box.value


def match_patterns(n, note):
    subject = [0, [1, 2, 3], {"k": 1, "j": 2}, complex(1, 2), None, "s", 7][n]
    match note(subject):
        case 0 | 1 as small:
            return small
        case [first, *rest] if note(first) > 1:
            return "never"
        case [_, *rest] | {"k": 1, **rest}:
            note(rest)
        case complex(real=real):
            return real
        case None:
            pass
        case other if other == "s":
            return other
        case _:
            return "default"
    return rest


def a_failed_pattern_binds_nothing(n, note):
    first = "before"
    match [n, (n, None)]:
        case [first, (1 | 2 as inner, None)]:
            note(inner)
        case [int(value), [_, *rest]] if value > 4:
            note(rest)
    return first


def builtins_that_use_up_a_generator(n, note):
    def min(items):
        return next(items)

    return sum(note(i) for i in range(n) if i % 2), min(note(i) for i in range(3))


def generators_with_jumps(n, note):
    for i in range(n):
        if i == 1:
            continue
        for j in range(i):
            if j == 2:
                break
            note(j)
        if i == 4:
            return
        i > 2 and (yield -i)
        yield from [j for j in range(i) if j]
    assert n, (yield "message")


def classes_super_and_private_names(n, note):
    class Base:
        def name(self):
            return "base"

    if n:

        class Child(Base):
            __hidden = n
            doubled = [2 * i for i in range(2)]

            def name(self):
                for _ in range(2):
                    __local = self.__hidden > 2 and super().name()
                    self.__hidden += 1
                return __local, __class__.__qualname__, vars(self)

        return Child().name(), Child.name.__qualname__, Child.doubled


def nested_definitions(n, note):
    def decorate(function):
        note(function.__qualname__)
        return functools.wraps(function)(lambda *a, **k: function(*a, **k))

    for i in range(n):
        import os.path
        from math import floor as down

        @decorate
        def inner(a, b=i if i else -1, *, c: int = n) -> str:
            """Documented."""
            return a, b, c

    return inner(*[1], **{"c": down(2.5)}), inner.__doc__, inner.__annotations__, os.sep


def own_frame(n, note):
    if n > 2:
        extra = [i for i in range(n) if i]
    assert n, "zero"
    return sorted(locals()), dir(), eval("n + 1"), n and eval("n")


def asserts_and_formats(n, note):
    assert n != 1
    assert n != 2, note((n, "two"))
    return f"{n!r:>{n or 3}} {total is None} {n=} {[i for i in range(n)]}"  # noqa: C416


def async_parts_are_left_alone(n, note):
    async def double():
        return 2 * n if n else None

    try:
        double().send(None)
    except StopIteration as stop:
        return stop.value


def loop_variables_outlive_their_trip(n, note):
    for i in range(n):
        note(i)
    for i, (j, *rest) in enumerate(["ab", "cde"]):
        note((i, j, rest))
    late, lazy, last = [], [], None
    for k in range(n):
        late.append(lambda: k)
    for m in range(n):
        lazy.append(m + z for z in (0, 1))
    for item in range(n):
        last = item
    for _ in range(2):
        for _ in range(n):
            pass
        note(_)
    for found in range(3):
        if found == n:
            break
    else:
        note(found)
    return [f() for f in late], list(map(list, lazy)), last


def declarations_inside_a_block_stay_with_their_function(n, note):
    count = 0
    if n:

        def bump():
            nonlocal count
            step: int = n
            count += step

        class Record:
            size: int = n

        bump()
        note(Record.__annotations__)
    return count
