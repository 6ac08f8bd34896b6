"""What importing the package does, and how its layers depend on each other."""

import ast
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import skcca

#: From the bottom up. A module may import from its own layer and from those before it.
LAYERS = [
    {"_core", "_extras", "_version"},
    {"manifolds"},
    {"_inputs"},
    {"_storage"},
    {"_base"},
    {"_ridge"},
    {"_multiview", "_stochastic", "_sparse_coder"},
    {"_inspection"},
    {
        "__init__",
        "datasets",
        "metrics",
        "model_selection",
        "nn",
        "pipeline",
        "plot",
        "preprocessing",
        "stats",
    },
]
#: These solve old pickles with today's solvers, and nothing below them imports them.
ON_TOP = {"skcca._storage.solution_3", "skcca._storage.readout_3"}


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.slow
def test_the_core_modules_load_no_optional_dependency():
    modules = ", ".join(f"skcca.{name}" for name in ("metrics", "stats", "model_selection"))
    check = "print({'torch', 'dask', 'matplotlib'} & set(sys.modules))"
    assert python(f"import sys, {modules}, skcca.pipeline; {check}").stdout == "set()\n"


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("plot", "matplotlib", "plot"),
        ("nn", "torch", "torch"),
        ("_inputs.dask_arrays", "dask", "dask"),
    ],
)
@pytest.mark.slow
def test_a_missing_extra_gives_its_install_command(module, package, extra):
    result = python(f"import sys, skcca; sys.modules[{package!r}] = None; import skcca.{module}")
    last_line = result.stderr.splitlines()[-1]
    assert last_line.startswith("ImportError") and f'pip install ".[{extra}]"' in last_line


def imports():
    """Map each module to those of the package that it imports, inside functions too."""
    root = Path(skcca.__file__).parent
    paths = {
        ".".join(p.relative_to(root.parent).with_suffix("").parts): p for p in root.rglob("*.py")
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = "." * node.level + (node.module or "")
                source = resolve_name(source, module.rpartition(".")[0])
                for alias in node.names:
                    options = f"{source}.{alias.name}", source, f"{source}.__init__"
                    graph[module].add(next(name for name in options if name in paths))
    return graph


def test_imports_point_down_the_layers():
    level = {name: number for number, layer in enumerate(LAYERS) for name in layer}

    def level_of(module):
        return len(LAYERS) - 1 if module in ON_TOP else level[module.split(".")[1]]

    for module, targets in imports().items():
        for target in targets:
            assert level_of(target) <= level_of(module), (module, target)


def test_migrations_import_no_solver_or_record():
    allowed = {"skcca._storage.plain"}
    migrations = [targets for module, targets in imports().items() if ".version_" in module]
    assert migrations and all(targets <= allowed for targets in migrations)


def test_imports_form_no_circle():
    graph = imports()
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


@pytest.mark.parametrize(
    "name",
    ["datasets", "manifolds", "metrics", "model_selection", "nn", "pipeline", "plot", "stats"],
)
def test_nothing_is_public_by_accident(name):
    module = pytest.importorskip(f"skcca.{name}", exc_type=ImportError)
    own = {
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", "").startswith(module.__name__)
    }
    assert own == set(module.__all__)


def test_the_version_is_the_projects_and_pickles_record_it():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    stored = skcca.CanonicalRidge().__getstate__()
    assert stored["skcca_version"] == skcca.__version__ == project["version"]
    with pytest.raises(ValueError, match=r"Upgrade skcca to 9\.1"):
        skcca.CanonicalRidge().__setstate__(stored | {"format_version": 99, "skcca_version": "9.1"})
