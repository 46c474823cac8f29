"""The package matches the notebooks, imports are layered and acyclic, and the public names are stable."""

import ast
import re
import runpy
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import nbformat

import hypergnn as hg

ROOT = Path(__file__).parents[1]
BOOK = runpy.run_path(str(ROOT / "nbs/book.py"))
LAYERS = [
    ["nn"],
    ["uncertainty"],
    ["data"],
    ["features"],
    ["training"],
    ["io"],
    ["diagnostics"],
    ["views"],
    ["estimator"],
    ["hyperu", "gasso"],
    ["members", "baselines"],
    ["auto"],
    ["serving", "links"],
    ["experiments"],
    ["cli"],
]
# The documented methods of Graph that import from a later layer when they are called.
DEFERRED_IMPORTS = {
    ("hypergnn.data.graph", "Graph.from_networkx"): "hypergnn.io.reader",
    ("hypergnn.data.graph", "Graph.to_pyg"): "hypergnn.features.columns",
    ("hypergnn.data.graph", "Graph.describe"): "hypergnn.views.page",
}
MAX_NOTEBOOK_COUNT = 125


def read_modules(root):
    return {path.relative_to(root): path.read_text(encoding="utf-8") for path in root.glob("hypergnn/**/*.py")}


def list_notebooks():
    """The path of each notebook, relative to nbs/. Jupyter's checkpoints are excluded."""
    paths = (path.relative_to(ROOT / "nbs").as_posix() for path in ROOT.glob("nbs/**/*.ipynb"))
    return sorted(path for path in paths if ".ipynb_checkpoints" not in path)


def read_notebook_text(path):
    """The sources of the notebook's cells, and its Markdown outputs."""
    cells = nbformat.read(ROOT / "nbs" / path, as_version=4).cells
    outputs = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    return "\n".join([*(cell.source for cell in cells), *(data.get("text/markdown", "") for data in outputs)])


def test_package_equals_notebook_export(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=tmp_path, check=True)
    exported, stored = read_modules(tmp_path), read_modules(ROOT)
    assert [path for path in exported | stored if exported.get(path) != stored.get(path)] == [], (
        "run: make notebooks"
    )


def test_readme_equals_index_notebook():
    assert (ROOT / "README.md").read_text(encoding="utf-8") == BOOK["build_readme"]()


def test_generated_results_and_chapter_links_are_current():
    for name, page in BOOK["build_pages"]().items():
        assert page == nbformat.read(ROOT / "nbs" / name, as_version=4), (
            f"{name} is stale. Run: python nbs/book.py"
        )


def test_readme_has_no_numbers_outside_results_section():
    prose = re.sub(r"```.*?```|## Results.*?(?=\n## )", "", BOOK["build_readme"](), flags=re.DOTALL)
    assert set(re.findall(r"\d[\d.,]*\d|\d", prose)) <= {
        "3.11",
        "2.0",
    }  # the versions of Python and the licence


def test_notebook_count_is_within_limit():
    assert len(list_notebooks()) <= MAX_NOTEBOOK_COUNT


def test_sidebar_lists_every_notebook_once():
    assert sorted(BOOK["get_reading_order"]()) == list_notebooks()


def test_every_citation_is_in_bibliography():
    bibliography = read_notebook_text("guide/papers.ipynb").partition("## Bibliography")[2]
    for path in list_notebooks():
        text = read_notebook_text(path).replace(bibliography, "")
        for author, year in re.findall(r"([A-Z]\w+)(?: et al\.| and [A-Z]\w+),? \(?(20\d\d)\b", text):
            assert re.search(rf"- \**{author}[^(]*\({year}\)", bibliography), (path, author, year)


def test_notebook_links_resolve():
    for path in list_notebooks():
        for link, anchor in re.findall(r"\]\(([\w./]+\.ipynb|(?=#))(?:#([\w-]+))?\)", read_notebook_text(path)):
            target = Path(path).parent / link if link else path
            assert (ROOT / "nbs" / target).exists(), (path, link)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", read_notebook_text(target))
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings]
                assert anchor in anchors, (path, link, anchor)


def walk_with_scope(node, scope=()):
    """Each descendant of the AST `node`, with the dotted name of the class or function that contains it."""
    for child in ast.iter_child_nodes(node):
        yield child, ".".join(scope)
        is_definition = isinstance(child, ast.ClassDef | ast.FunctionDef)
        yield from walk_with_scope(child, (*scope, child.name) if is_definition else scope)


def build_import_graph():
    """Maps each module to the hypergnn modules that it imports, including local and TYPE_CHECKING imports.

    Only `DEFERRED_IMPORTS` are excluded.
    """
    sources = {".".join(path.with_suffix("").parts): text for path, text in read_modules(ROOT).items()}
    import_graph = {}
    for module, text in sources.items():
        names = set()
        for node, scope in walk_with_scope(ast.parse(text)):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                if DEFERRED_IMPORTS.get((module, scope)) == base:
                    continue
                for name in (f"{base}.{alias.name}" for alias in node.names):
                    names.add(name if {name, f"{name}.__init__"} & sources.keys() else base)
        import_graph[module] = {
            name if name in sources else f"{name}.__init__" for name in names
        } & sources.keys()
    return import_graph


def test_packages_import_only_from_earlier_layers():
    layer_index = {directory: index for index, directories in enumerate(LAYERS) for directory in directories}
    assert layer_index.keys() == {path.parts[1] for path in read_modules(ROOT) if len(path.parts) > 2}
    for module, dependencies in build_import_graph().items():
        package = module.split(".")[1]
        if package not in layer_index:
            continue
        for dependency in dependencies:
            imported_package = dependency.split(".")[1]
            if imported_package in layer_index:
                is_earlier = layer_index[imported_package] < layer_index[package]
                assert imported_package == package or is_earlier, (module, dependency)
            else:
                assert package == "cli", (module, dependency)  # the top-level modules import the estimators


def test_imports_are_acyclic():
    order = list(TopologicalSorter(build_import_graph()).static_order())  # a CycleError lists the cycle
    assert order.index("hypergnn.io.reader") < order.index("hypergnn.cli.__init__")


def test_only_target_module_uses_likelihood_functions():
    users = {
        path.as_posix()
        for path, text in read_modules(ROOT).items()
        if re.search("cross_entropy|nll_loss", text)
    }
    baselines = {"hypergnn/experiments/pyg.py"}  # written as a PyG user would
    assert users - baselines == {"hypergnn/uncertainty/target.py"}


def test_public_names():
    assert set(hg.__all__) == {
        "AutoGNN",
        "GASSO",
        "HyperUGCN",
        "SelfTuningGNN",
        "Graph",
        "read_graph",
        "read_database",
        "load_dataset",
        "load",
        "Calibrator",
        "Scorer",
        "LinkPredictor",
        "baselines",
    }
    assert set(hg.baselines.__all__) == {
        *("GCN", "GAT", "ARMA", "DropEdge", "DropGCN", "EnsembleGCN", "TemperatureGCN", "CaGCN", "CaGCNst"),
        *("GKDEGCN", "STGCN", "DARTS", "GDAS", "ASAP", "XNAS", "GraphNAS", "GATS", "GETS"),
    }


def test_cli_imports_without_torch():
    subprocess.run(
        [sys.executable, "-c", "import hypergnn.cli, sys; assert 'torch' not in sys.modules"], check=True
    )


def test_reading_and_fitting_import_only_what_they_use(tmp_path):
    (tmp_path / "nodes.csv").write_text(
        "id,age,kind\n" + "".join(f"u{i},{i},{'ab'[i % 2]}\n" for i in range(60))
    )
    (tmp_path / "edges.csv").write_text("source,target\n" + "".join(f"u{i},u{i + 2}\n" for i in range(58)))
    program = """
import sys
import hypergnn as hg

graph = hg.read_graph("nodes.csv", "edges.csv", label="kind")
assert not {"torch", "sklearn", "networkx"} & sys.modules.keys()
hg.AutoGNN(backbones=["linear"]).fit(graph).predict_table()
assert not {"matplotlib", "ipywidgets"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
