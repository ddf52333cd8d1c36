"""`dy2st export --to c`, `make` and `./run`, as a user meets them."""

import logging
import re
import resource
import warnings

import numpy as np
import pytest
from built import Built

import dy2st
from dy2st import nn
from dy2st.cli import main
from dy2st.static import InputSpec

numbers = np.random.default_rng(0)
DTYPES = "bool", "int16", "float16", "bfloat16", "float64", "complex64"


def compiled(*specs):
    return dy2st.to_static(input_spec=[InputSpec(*spec) for spec in specs])


class Net(nn.Layer):
    """It has no product, whose library would take most of the time to build."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 3)
        self.register_buffer("calls", dy2st.zeros([], "int64"))

    def forward(self, x, rows):
        self.calls += 1
        assert x.shape[0] != 7, f'{x.shape[0]} rows: 100% "bad" ??/ */ \\ é'
        x, trips = x + self.table(rows), 0  # picks
        while x.abs().max() > 1:
            x, trips = x / 2, trips + 1
        return x[x > 0], trips, self.calls + 0

    @compiled(*(([None, 2, None], dtype) for dtype in DTYPES))
    def same(self, a, b, c, d, e, f):
        return a, b, c, d, e, f

    @compiled(([None],), ([], "int64"))
    def lists(self, x, count):
        sums, alike, ragged = [], [], []
        for index in range(count):
            sums.append(int(x[index]))  # walks
            alike.append(x * 2)
            ragged.append(x[:index])
        return sums, alike, ragged

    @compiled(([None, 1],))
    def squeezed(self, x):
        print("once")
        return x.squeeze() * 2

    @compiled(([None, 1],), ([None, 2],))
    def joined(self, x, y):
        assert x.shape[0] == y.shape[0], "unlike rows"  # compares
        return dy2st.concat([x, y], 1).squeeze(0)

    @compiled(([], "int64"))
    def large(self, count):
        return dy2st.arange(count) * 2  # allocates

    @compiled(([], "float64"), ([], "int64"))
    def speak(self, x, count):
        value = float(x)
        print(value, f"{value:.3f} {value:10.2e} {value:.1%} {int(count):03d} %s", bool(count > 1))
        print("%5.1f" % value, x.detach().float(), count.reshape([1]), sep="|")  # noqa: UP031
        logging.info("not shown")
        warnings.warn("mind %d", stacklevel=1)
        return x


def line_of(mark):
    with open(__file__, encoding="utf-8") as source:
        number = next(n for n, line in enumerate(source, 1) if mark in line)
    return f"test_c_program.py:{number}"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    net, path = Net().eval(), tmp_path_factory.mktemp("saved") / "net"
    dy2st.jit.save(net, path, [InputSpec([None, 3]), InputSpec([None], "int64")])
    return net, path


@pytest.fixture(scope="module")
def program(saved):
    folder = saved[1].with_name("a folder's $name")
    assert main(["export", str(saved[1]), "--to", "c", "-o", str(folder), "--threads", "2"]) == 0
    return Built(folder, "CFLAGS=-O0 -Werror")


def eagerly(net):
    def call(*inputs):
        net.calls.set_value(np.int64(0))
        return net(*inputs)

    return call


def normal(*shape):
    return 3 * numbers.normal(size=shape).astype("float32")


@pytest.mark.parametrize(("count", "picked"), [(4, 4), (1, 1), (40, 40), (4, 1), (1, 3)])
def test_it_gives_eagers_results_also_where_sizes_broadcast(saved, program, count, picked):
    program.check(eagerly(saved[0]), normal(count, 3), numbers.integers(5, size=picked))


@pytest.mark.parametrize("rows", [1, 3])
def test_squeeze_gives_eagers_rank(program, rows):
    program.check(lambda x: x.squeeze() * 2, normal(rows, 1), options=["--method=squeezed"])

    assert program.printed[0] == "once\n"


def test_a_check_of_sizes_comes_before_the_op_that_it_protects(saved, program):
    options = ["--method=joined"]
    for rows in (1, 3):
        program.check(
            saved[0].joined.dygraph_function, normal(rows, 1), normal(rows, 2), options=options
        )

    message = program.failure(normal(2, 1), normal(3, 2), options=options)
    assert f"{line_of('# compares')}: AssertionError: unlike rows" in message


def test_state_lasts_between_runs_and_through_a_file(program, tmp_path):
    inputs, file = (normal(2, 3), np.array([0, 1])), tmp_path / "later.safetensors"

    assert program(*inputs, options=["--repeat", 3, "--save-weights", file])[2] == 3
    assert program(*inputs, options=["--weights", file, "--save-weights", file])[2] == 4
    assert int(dy2st.load(file)["calls"]) == 4
    assert [path.name for path in tmp_path.iterdir()] == [file.name]


@pytest.mark.parametrize(
    ("x", "rows", "mark", "message"),
    [
        (
            (2, 3),
            [0, 5],
            "# picks",
            "IndexError: index 5 is out of range for a dimension of size 5",
        ),
        ((7, 3), [0], "assert x.shape", 'AssertionError: 7 rows: 100% "bad" ??/ */ \\ é'),
        (
            (2, 3),
            [0, 1, 2],
            "# picks",
            "ValueError: the sizes 2 and 3 cannot be broadcast together",
        ),
        ((2, 4), [0], "assert x.shape", "`x` must be float32[?, 3], not float32[2, 4]."),
        ((2, 3), [0.5], "# picks", "`rows` must be int64[?], not float64[1]."),
    ],
)
def test_a_failure_names_the_line(program, x, rows, mark, message):
    assert program.failure(normal(*x), np.array(rows)) == f"run: {line_of(mark)}: {message}\n"


def test_a_failed_allocation_names_the_line(program):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    said = program.failure(np.int64(1 << 30), options=["--method", "large"], preexec_fn=limit)

    assert f"{line_of('# allocates')}: MemoryError: Unable to allocate {8 << 30} bytes" in said


def test_a_list_is_stacked_if_it_can_be_and_else_is_a_folder(program):
    x, options = np.float32([3, 1, 4]), ["--method", "lists"]

    sums, alike = program(x, np.int64(3), options=options)
    assert sums.tolist() == [3, 1, 4] and alike.tolist() == [[6, 2, 8]] * 3
    ragged = sorted((program.folder / "out" / "2").iterdir())
    assert [np.load(path).tolist() for path in ragged] == [[], [3], [3, 1]]

    assert [found.shape for found in program(x, np.int64(0), options=options)] == [(0,)] * 3
    assert not (program.folder / "out" / "2").exists()
    assert line_of("# walks") in program.failure(x, np.int64(4), options=options)


@pytest.mark.parametrize("value", [0.1, -2.0, 1 / 3, 1e-7, 123456.789, 5e6, 1e22, np.nan, -np.inf])
def test_it_prints_what_python_prints(saved, program, capsys, value):
    inputs = np.float64(value), np.int64(2)
    with pytest.warns(UserWarning, match="mind"):
        Net.speak.dygraph_function(saved[0], *map(dy2st.to_tensor, inputs))

    program(*inputs, options=["--method", "speak", "--repeat", 2])

    assert program.printed[0] == 2 * capsys.readouterr().out
    assert program.printed[1].count(f"{line_of('mind %d')}: UserWarning: mind %d\n") == 1


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(("order", "ends"), ["C<", "F<", "C>", "F>"])
def test_it_reads_every_form_of_npy(program, tmp_path, version, order, ends):
    whole = numbers.integers(-3, 4, (3, 2, 4))
    arrays = [(whole * (1 + 2j if "x" in d else 1)).astype(getattr(dy2st, d)) for d in DTYPES]
    paths = [tmp_path / dtype for dtype in DTYPES]
    for path, array in zip(paths, arrays, strict=True):
        dtype = array.dtype if array.dtype == dy2st.bfloat16 else array.dtype.newbyteorder(ends)
        with open(path, "wb") as file:
            np.lib.format.write_array(file, array.astype(dtype, order), version)

    arrays[3] = arrays[3].astype("float32")  # as it is written, and may be given
    for given in (paths, arrays):
        for found, array in zip(program(*given, options=["--method=same"]), arrays, strict=True):
            np.testing.assert_array_equal(found, array, strict=True)


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda file: None, "it is empty"),
        (lambda file: file.write(b"1,2,3\n4,5,6\n"), "not a .npy file"),
        (lambda file: np.savez(file, normal(2, 3)), ".npz archive"),
        (lambda file: np.save(file, np.array([[1], None], object)), "pickled"),
        (lambda file: np.save(file, np.zeros(2, "f4,f4")), "records"),
        (lambda file: np.save(file, np.zeros(2, "uint32")), "'<u4'"),
        (lambda file: (np.save(file, normal(2, 3)), file.truncate(140)), "truncated"),
        (lambda file: (np.save(file, normal(2, 3)), file.seek(12), file.write(b"?")), "damaged"),
    ],
)
def test_it_says_why_it_cannot_read_a_file(program, tmp_path, write, reason):
    with open(path := tmp_path / "x.npy", "wb") as file:
        write(file)

    assert re.match(f"run: Cannot read {path}: .*{reason}", program.failure(path, np.array([0])))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:20], "truncated"),
        (lambda data: data + b"0", "longer"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b"[5,3]", b"[3,5]"), "not this model's"),
    ],
)
def test_damaged_weights_are_refused(program, tmp_path, damage, reason):
    file = tmp_path / "weights"
    file.write_bytes(damage((program.folder / "weights.safetensors").read_bytes()))

    said = program.failure(normal(1, 3), np.array([0]), options=["--weights", file])

    assert re.match(f"run: Cannot load {file}: .*{reason}", said)


def test_an_export_does_not_replace_trained_weights(saved, program, tmp_path):
    dy2st.standalone.export(saved[1], tmp_path, method="large")
    file = tmp_path / "weights.safetensors"
    program(normal(1, 3), np.array([0]), options=["--save-weights", file])

    with pytest.raises(FileExistsError, match="has changed"):
        dy2st.standalone.export(saved[1], tmp_path, method="large")
    assert int(dy2st.load(file)["calls"]) == 1


def test_what_needs_python_is_refused_at_its_line_and_nothing_is_written(tmp_path):
    def factors(x):
        return dy2st.linalg.eig(x)[1]  # factors

    def shows(x):
        print(x)  # shows
        return x

    for function in (factors, shows):
        with pytest.raises(dy2st.StagingError, match="calls back into Python") as caught:
            dy2st.standalone.export(function, tmp_path / "c", [InputSpec([2, 2])])
        assert str(caught.value.location) == line_of(f"  # {function.__name__}")
    assert not [*tmp_path.iterdir()]
    dy2st.standalone.export(shows, tmp_path / "c", [InputSpec([2, 2])], prints=False)


def test_an_export_replaces_an_earlier_one_and_nothing_else(tmp_path):
    def export(name):
        dy2st.standalone.export(dy2st.tanh, tmp_path, [InputSpec([2])], name=name, threads=[1])

    (own := tmp_path / "main.c").write_text("mine")
    export("first")
    export("second")
    assert sorted(path.name for path in tmp_path.glob("*.c")) == ["main.c", "second.c"]

    with pytest.raises(FileExistsError, match="main.c"):
        export("main")
    with pytest.raises(ValueError, match="cannot name"):
        export("a b")
    assert own.read_text() == "mine" and (tmp_path / "second.h").exists()
