"""Rules about the source that neither ruff nor import-linter can state."""

import graphlib
import inspect
import re
from pathlib import Path

import grimp

from dy2st.jit.semantics.stager import Stager
from dy2st.jit.state.session import Session
from dy2st_core.converted import operators

ROOT = Path(__file__).parents[1]
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text()
    for folder in ("dy2st", "core")
    for path in (ROOT / folder).rglob("*.py")
}


def files_with(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, text)}


def test_questions_about_a_dtype_have_one_home():
    asks = r'dtype\.kind\b|\.kind (==|!=|in|not in) "[biufcV]+"|np\.finfo\(|issubdtype'
    assert files_with(asks) == {"core/dy2st_core/ir/dtypes.py"}


def test_a_launchers_variables_have_one_reader():
    variable = r'"(OMPI_(?!MCA_osc")|PMIX?_|PRTE_|MPI_LOCAL|MV2_|SLURM_|PADDLE_TRAINER|LOCAL_RANK)'
    assert files_with(variable) == {"core/dy2st_core/runtime/mpi/launcher.py"}


# Classes whose types name each other: a callback has its Model, and a layer's children are Layers.
MUTUAL_ANNOTATIONS = [
    ("dy2st.hapi._callbacks", "dy2st.hapi._model"),
    ("dy2st.nn._holders", "dy2st.nn.layer._tree"),
    ("dy2st.nn.layer._tree", "dy2st.nn.layer.base"),
]


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count. The generated stubs do not."""
    graph = grimp.build_graph("dy2st", cache_dir=None)
    for importer, imported in MUTUAL_ANNOTATIONS:
        graph.remove_import(importer=importer, imported=imported)
    modules = graph.modules
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}

    assert set(graphlib.TopologicalSorter(imports).static_order()) >= modules  # or CycleError


def test_nothing_tells_ops_apart_by_name():
    by_name = r"(op|producer|user)\.type (==|!=|in|not in) |primitive\.name (==|!=|in|not in) "
    assert files_with(by_name) == set()


def test_only_the_pipeline_orders_the_stages():
    runs_a_stage = r"(?m)^from dy2st_core\.\w+ import .*\b(optimize|complete|partition)\b"
    assert files_with(runs_a_stage) == {"core/dy2st_core/pipeline.py"}


def test_the_stager_takes_each_call_that_an_operator_hands_it():
    stager = Stager(Session())
    calls = re.findall(
        r"stager(?: or control_flow\))?\.(\w+)\((.*)\)", inspect.getsource(operators)
    )

    assert {name for name, _ in calls} == vars(stager).keys()
    for name, arguments in calls:
        inspect.signature(getattr(stager, name)).bind(*arguments.split(","))  # or TypeError
