"""Write the model files of a format version, and the outputs that they must keep giving.

Run it once, when the version is introduced: `python tests/formats/make.py 3`. Model names after the version
select models. It uses the public interface only, and never overwrites a file, since these stand for users' saved
models. Each `.npz` archive in a version's directory maps "<model name> <output name>" to an array.
"""

import argparse
import functools
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import scipy.sparse as sp
from torch_geometric.nn import GraphSAGE, SAGEConv

import hypergnn as hg

FORMATS_DIRECTORY = Path(__file__).parent
CUSTOM_OPERATIONS = {"sage": SAGEConv}
FITTED_ROW_COUNT, APPENDED_ROW_COUNT = 120, 12
TOTAL_ROW_COUNT = FITTED_ROW_COUNT + APPENDED_ROW_COUNT
LABEL_COLUMNS = {"classification": ["topic"], "regression": ["price"], "multilabel": ["is_new", "is_large"]}


# Graphs. The stored outputs depend on every value below, so add a builder and never change one.
# With `is_later`, a builder returns the fitted graph with appended rows and edges.


def build_csv_graph(is_later, ignore=()):
    """String ids, with number, text, date and category columns."""
    nodes, edges = (
        pd.read_csv(FORMATS_DIRECTORY / name, dtype=str, keep_default_na=False)
        for name in ("nodes.csv", "edges.csv")
    )
    if is_later:
        new_ids = [f"{'av'[index % 2]}{index}" for index in range(APPENDED_ROW_COUNT)]  # around the "u" ids
        new_edges = pd.DataFrame({"source": new_ids * 2, "target": nodes["name"][: 2 * APPENDED_ROW_COUNT]})
        nodes = pd.concat([nodes, nodes[:APPENDED_ROW_COUNT].assign(name=new_ids, topic="")])
        edges = pd.concat([edges, new_edges])
    with tempfile.TemporaryDirectory() as directory:
        nodes.to_csv(Path(directory, "nodes.csv"), index=False)
        edges.to_csv(Path(directory, "edges.csv"), index=False)
        paths = Path(directory, "nodes.csv"), Path(directory, "edges.csv")
        return hg.read_graph(*paths, label="topic", ignore=ignore)


def build_noisy_graph(is_later):
    """Row numbers, sparse counts, and weighted edges of which many are false."""
    with np.load(FORMATS_DIRECTORY / "noisy.npz") as archive:
        edges, labels, counts, weights = (archive[name] for name in ("edges", "labels", "words", "weights"))
    if is_later:
        copied_rows = np.arange(APPENDED_ROW_COUNT)
        edges = np.c_[edges, np.stack([copied_rows, copied_rows + len(labels)])]
        labels, counts = np.r_[labels, labels[copied_rows]], np.r_[counts, counts[copied_rows]]
        weights = np.r_[weights, weights[copied_rows]]
    return hg.Graph.from_arrays(edges, labels, sp.csr_array(counts), weights=weights).with_split(60, 420, 120)


def build_payments_graph(is_later, label):
    """Integer ids, dates, a key column, and directed edges with a feature."""
    rows = np.arange(TOTAL_ROW_COUNT if is_later else FITTED_ROW_COUNT)
    nodes = pd.DataFrame(
        {"id": rows, "day": rows // 4, "card": rows * 7 % 11, "x": np.sin(rows), "a": np.sin(rows) > 0}
    )
    nodes = nodes.assign(b=rows * 7 % 11 > 5, price=np.exp(nodes["x"] + np.cos(3 * rows) / 4))
    edges = pd.DataFrame({"source": rows, "target": (rows * 5 + 1) % 120, "amount": np.cos(rows)})
    ignore = [name for name in ("a", "b", "price") if name not in label]
    return hg.read_graph(
        nodes,
        edges,
        label=label,
        ignore=ignore,
        directed=True,
        edge_features="amount",
        links="card",
        time="day",
    )


def generate_tables(is_later):
    """A node table and an edge table with every column that the builders below select from."""
    rng, rows = np.random.default_rng(0), np.arange(TOTAL_ROW_COUNT)
    classes, noise = rng.integers(3, size=len(rows)), rng.normal(size=(6, len(rows)))
    words = np.array(["canvas", "brush", "paint", "judge", "case", "court", "cage", "keeper", "lion"])
    word_indices = (3 * classes[:, None] + rng.integers(4, size=(len(rows), 6))) % len(words)
    nodes = pd.DataFrame(
        {
            "id": [f"n{row * 37 % len(rows)}" for row in rows],  # neither in row order nor in time order
            "x0": (classes + noise[0]).round(3),
            "x1": ((classes == 1) + noise[1]).round(3),
            "x2": noise[2].round(3),
            "card": [f"c{index}" for index in 6 * classes + rng.integers(8, size=len(rows))],
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(rows // 4, "D"),
            "bio": [" ".join(row) for row in words[word_indices]],
            "tags": [";".join(sorted(set(row))) for row in words[word_indices[:, :2]]],
            "city": np.array(["Rome", "Köln", "Oslo", "Lima"])[classes + rng.integers(2, size=len(rows))],
            "mass": [f"{mass:.1f} kg" for mass in 60 + 8 * classes + 5 * noise[3]],
            "topic": np.array(["art", "law", "zoo"])[classes],
            "price": (classes + noise[0] / 2 + noise[4] / 3).round(3),
            "is_new": (classes + noise[5] / 2 > 1).astype(float),
            "is_large": (noise[2] + noise[4] / 2 > 0).astype(float),
        }
    )
    for columns in LABEL_COLUMNS.values():
        nodes[columns] = nodes[columns].mask(pd.Series(rows % 7 == 3), axis=0)

    sources, targets = np.triu_indices(len(rows), 1)
    is_edge = rng.random(len(sources)) < np.where(classes[sources] == classes[targets], 0.07, 0.015)
    pairs = np.stack([sources[is_edge], targets[is_edge]])
    sources, targets = np.where(rng.random(pairs.shape[1]) < 0.5, pairs, pairs[::-1])
    edges = pd.DataFrame(
        {
            "source": nodes["id"].to_numpy()[sources],
            "target": nodes["id"].to_numpy()[targets],
            "weight": rng.uniform(0.2, 3, len(sources)).round(2),
            "type": np.array(["follows", "pays"])[rng.integers(2, size=len(sources))],
            "amount": (classes[sources] + rng.normal(size=len(sources))).round(2),
            "created": nodes["date"].to_numpy()[pairs[1]] + pd.to_timedelta(sources % 3, "D"),
        }
    )
    row_count = TOTAL_ROW_COUNT if is_later else FITTED_ROW_COUNT
    return nodes[:row_count], edges[pairs[1] < row_count].reset_index(drop=True)


def build_table_graph(is_later, task, columns=("id", "x0", "x1", "x2"), edge_columns=(), **options):
    """The generated tables' `columns` and `edge_columns`, or no edge table if `edge_columns` is None."""
    nodes, edges = generate_tables(is_later)
    edges = None if edge_columns is None else edges[["source", "target", *edge_columns]]
    label = LABEL_COLUMNS[task]
    return hg.read_graph(nodes[[*columns, *label]], edges, label=label, task=task, **options)


def build_array_graph(is_later, task, has_features=True):
    """Row numbers as ids."""
    nodes, edges = generate_tables(is_later)
    edge_index = np.stack([pd.Index(nodes["id"]).get_indexer(edges[end]) for end in ("source", "target")])
    features = nodes[["x0", "x1", "x2"]].to_numpy() if has_features else None
    return hg.Graph.from_arrays(
        edge_index, nodes[LABEL_COLUMNS[task]].squeeze().to_numpy(), features, task=task
    )


def build_typed_graph(is_later, task, is_dated):
    """Four node types along order - customer - visit - page. Customers and pages never have dates."""
    rng, (orders, _) = np.random.default_rng(1), generate_tables(is_later)
    customers = pd.DataFrame({"id": [f"c{index}" for index in range(20)], "age": rng.normal(size=20).round(3)})
    pages = pd.DataFrame({"id": [f"p{index}" for index in range(8)], "length": rng.normal(size=8).round(3)})
    customer_indices = rng.integers(20, size=66)
    visits = pd.DataFrame(
        {
            "id": [f"v{index}" for index in range(66)],
            "duration": (customer_indices / 6 + rng.normal(size=66)).round(3),
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(66) // 2, "D"),
            "customer": customers["id"].to_numpy()[customer_indices],
            "page": pages["id"].to_numpy()[customer_indices // 3 + rng.integers(2, size=66)],
        }
    )[: len(orders) // 2]
    date_columns, label = ["date"] if is_dated else [], LABEL_COLUMNS[task]
    node_tables = {
        "order": orders[["id", "x1", "x2", *date_columns, *label]],
        "customer": customers,
        "visit": visits[["id", "duration", *date_columns]],
        "page": pages,
    }
    edge_tables = {
        ("order", "placed_by", "customer"): pd.DataFrame({"order": orders["id"], "customer": orders["card"]}),
        ("visit", "made_by", "customer"): pd.DataFrame({"visit": visits["id"], "customer": visits["customer"]}),
        ("visit", "shows", "page"): pd.DataFrame({"visit": visits["id"], "page": visits["page"]}),
    }
    return hg.read_graph(node_tables, edge_tables, label=label, task=task, time="date" if is_dated else None)


GRAPH_BUILDERS = {
    "csv": build_csv_graph,
    "csv_split": lambda is_later: build_csv_graph(is_later).with_split(0.6, 0.3, 0.1),
    "csv_featureless": functools.partial(
        build_csv_graph, ignore=["score", "views", "member", "city", "joined", "bio"]
    ),
    "noisy": build_noisy_graph,
    "payments_class": functools.partial(build_payments_graph, label=["a"]),
    "payments_price": functools.partial(build_payments_graph, label=["price"]),
    "payments_labels": functools.partial(build_payments_graph, label=["a", "b"]),
}
# These take a task as well.
GENERATED_GRAPH_BUILDERS = {
    "plain": build_table_graph,
    "arrays": build_array_graph,
    "featureless": functools.partial(build_array_graph, has_features=False),
    "links": functools.partial(
        build_table_graph, columns=["x0", "x1", "card"], edge_columns=None, links="card"
    ),
    "weighted": functools.partial(build_table_graph, edge_columns=["weight"], weight="weight"),
    "directed": functools.partial(
        build_table_graph,
        edge_columns=["type", "amount"],
        directed=True,
        edge_type="type",
        edge_features="amount",
    ),
    "dated": functools.partial(
        build_table_graph,
        columns=["id", "x0", "x1", "card", "date"],
        edge_columns=["created"],
        links="card",
        time="date",
        edge_time="created",
    ),
    "label_time": functools.partial(
        build_table_graph,
        columns=["id", "x0", "x1", "card", "date"],
        links="card",
        time="date",
        label_time="2D",
    ),
    "typed": functools.partial(build_typed_graph, is_dated=False),
    "typed_dated": functools.partial(build_typed_graph, is_dated=True),
    "text": functools.partial(build_table_graph, columns=["id", "bio", "tags", "city", "mass"]),
}


@functools.cache
def build_graph(graph_name, task="classification", is_later=False):
    if graph_name in GRAPH_BUILDERS:
        return GRAPH_BUILDERS[graph_name](is_later)
    return GENERATED_GRAPH_BUILDERS[graph_name](is_later, task)


# Models

SMALL_SETTINGS = {
    "hidden": 4,
    "epochs": 12,
    "warmup": 2,
    "draws": 2,
    "members": 2,
    "children": 2,
    "search_epochs": 3,
    "heads": 2,
    "learning_rate": 0.05,
    "calibration_size": 0.5,
    "n_jobs": 1,
    "verbose": False,
    "device": "cpu",
}
SELF_TUNING_MEMBERS = ["shallow", "no graph", "long range", "self and neighbours", "deep residual", "joint"]
LABEL_READING_MEMBERS = ["linear", "trees", "label propagation", "deep narrow"]
# Each member is also saved alone, because one with weight 0 in a stack has no effect on the outputs.
RELATIONAL_CASE_BY_MEMBER = {
    "shallow": ("directed", "regression"),
    "no graph": ("typed", "multilabel"),
    "long range": ("dated", "classification"),
    "self and neighbours": ("typed_dated", "regression"),
    "deep residual": ("directed", "multilabel"),
    "joint": ("dated", "classification"),
    "linear": ("typed_dated", "classification"),
    "trees": ("typed", "regression"),
    "label propagation": ("links", "classification"),
    "quick neighbours": ("directed", "classification"),
    "quick long range": ("weighted", "regression"),
    "quick residual": ("dated", "multilabel"),
    "deep narrow": ("typed_dated", "classification"),
    "deep wide": ("typed", "classification"),
    "consistent": ("directed", "classification"),
    "consistent near": ("weighted", "classification"),
    "HyperU-GCN": ("links", "multilabel"),
    "GASSO": ("dated", "regression"),
}


def build_module(in_channels, out_channels):
    return GraphSAGE(in_channels, 4, 2, out_channels, norm="batch_norm")


CUSTOM_MODULES = {"sage": build_module}


@dataclass(frozen=True)
class ModelConfig:
    """How one stored model is fitted. `settings` override SMALL_SETTINGS."""

    estimator_name: str
    graph_name: str
    settings: dict = field(default_factory=dict)
    task: str = "classification"
    has_split: bool = False  # a given split prevents cross-fitting, which stores four fold models
    has_diagnostics: bool = False
    is_updated: bool = False  # fitted on the first 100 rows, then updated on all

    def build_graph(self, is_later=False):
        """The fitted graph, or the later one. Of the generated graphs, only the fitted one has a split."""
        graph = build_graph(self.graph_name, self.task, is_later)
        return graph.with_split(0.5, 0.35, 0.15) if self.has_split and not is_later else graph


def configure_auto(graph_name, backbones, epochs=3, **options):
    return ModelConfig("AutoGNN", graph_name, {"backbones": backbones, "epochs": epochs}, **options)


MODELS = {name.lower(): ModelConfig(name, "csv") for name in hg.baselines.__all__} | {
    "hyperu": ModelConfig("HyperUGCN", "csv", {"components": 2}),
    "gasso": ModelConfig("GASSO", "csv", {"operations": ["gcn", "mrconv", "skip", ("sage", SAGEConv)]}),
    "auto": configure_auto("csv", ["shallow", "no graph"], epochs=12),
    "cleaned": configure_auto("noisy", SELF_TUNING_MEMBERS, epochs=12),
    "reading": configure_auto("csv_split", [*LABEL_READING_MEMBERS, "consistent", "HyperU-GCN", "GASSO"]),
    "related": configure_auto("payments_class", LABEL_READING_MEMBERS),
    "number": configure_auto("payments_price", LABEL_READING_MEMBERS, task="regression"),
    "labels": configure_auto("payments_labels", LABEL_READING_MEMBERS, task="multilabel"),
    "featureless": ModelConfig("GCN", "csv_featureless", {"hidden": 1, "calibration_size": 0.0}),
    "gcn_directed": ModelConfig("GCN", "directed"),
    "gcn_typed_dated": ModelConfig("GCN", "typed_dated"),
    "hyperu_arrays": ModelConfig("HyperUGCN", "arrays", task="regression"),
    "hyperu_text": ModelConfig("HyperUGCN", "text", has_diagnostics=True),
    "hyperu_typed": ModelConfig("HyperUGCN", "typed", task="multilabel"),
    "hyperu_typed_dated": ModelConfig("HyperUGCN", "typed_dated"),
    "hyperu_updated": ModelConfig("HyperUGCN", "plain", is_updated=True),
    "self_tuning": ModelConfig("SelfTuningGNN", "plain", {"build_module": build_module, "runs": 2}),
    "auto_module": ModelConfig(
        "AutoGNN", "plain", {"backbones": ["linear"], "modules": CUSTOM_MODULES}, has_split=True
    ),
    "gasso_weighted": ModelConfig("GASSO", "weighted", task="multilabel"),
    "gasso_directed": ModelConfig("GASSO", "directed", task="regression", has_diagnostics=True),
    "auto_cross_fitted": configure_auto("plain", ["linear", "quick neighbours"], 12, has_diagnostics=True),
    "auto_updated": configure_auto("plain", ["linear", "quick neighbours"], 12, is_updated=True),
    "auto_arrays": configure_auto("arrays", ["linear", "label propagation"]),
    "auto_featureless": ModelConfig(
        "AutoGNN",
        "featureless",
        {"backbones": ["quick neighbours"], "clean": False, "hidden": 2},
        has_split=True,
    ),
    "auto_links": configure_auto("links", ["linear", "deep narrow"], has_split=True, has_diagnostics=True),
    "auto_dated": configure_auto("dated", LABEL_READING_MEMBERS, has_diagnostics=True),
    "auto_label_time": configure_auto("label_time", LABEL_READING_MEMBERS, has_diagnostics=True),
    "auto_text": configure_auto("text", ["linear"], has_split=True),
}
for member_name, (relational_graph_name, relational_task) in RELATIONAL_CASE_BY_MEMBER.items():
    model_name = "member_" + member_name.lower().replace(" ", "_").replace("-", "_")
    MODELS[model_name] = configure_auto("plain", [member_name], epochs=12, has_split=True)
    MODELS[f"{model_name}_{relational_graph_name}"] = configure_auto(
        relational_graph_name,
        [member_name],
        epochs=12,
        task=relational_task,
        has_split="dated" not in relational_graph_name,
    )


def fit_model(config):
    module = hg.baselines if config.estimator_name in hg.baselines.__all__ else hg
    model = getattr(module, config.estimator_name)()
    settings = {name: value for name, value in SMALL_SETTINGS.items() if name in model.get_params()}
    model.set_params(**settings | config.settings)
    graph = config.build_graph()
    return model.fit(graph.take(np.arange(100))).update(graph) if config.is_updated else model.fit(graph)


def load_model(path):
    return hg.load(path, CUSTOM_OPERATIONS, "cpu", CUSTOM_MODULES)


# Outputs

METRIC_NAMES = {
    "classification": ["accuracy", "nll", "coverage"],
    "regression": ["rmse", "nll", "coverage"],
    "multilabel": ["nll", "coverage"],
}


def compute_output(output_name, model, graph, task):
    """One stored output as an array. Tables are sorted by their keys, so that ties cannot reorder them."""
    match output_name:
        case "probabilities" | "later_probabilities":
            return model.predict_interval(graph) if task == "regression" else model.predict_proba(graph)
        case "means" | "later_means":
            return model.predict(graph)
        case "uncertainty":
            return model.uncertainty(graph).to_numpy()
        case "sets":
            return model.predict_set(graph, per_class=False, allow_empty=True)
        case "metrics":
            scores = model.evaluate(graph)
            return np.array([scores.nodes, *(scores[name] for name in METRIC_NAMES[task])])
        case "beliefs":
            return model.edge_table(graph).sort_values(["source", "target"])["belief"].to_numpy()
        case "leaderboard":
            return model.leaderboard_.to_numpy(float)
        case "history":
            return pd.to_numeric(model.history_["val_loss"]).to_numpy()
        case "novelty":
            return model.novelty(graph).to_numpy()
        case "drift":
            return model.drift(graph).sort_values("name")[["shift", "alarm"]].to_numpy(float)
        case "decision":
            decision = model.decide(graph, positive="art", capacity=20, among=graph.ids)
            return decision.loc[graph.ids, ["probability", "flag", "known"]].to_numpy(float)
        case "explanation":
            # The stored effects are those of removing each column from all nodes of a bare subgraph at once.
            with (
                patch("hypergnn.diagnostics.explanation.split_column", lambda column, _: [column]),
                patch.object(type(model.network_), "supports_cache", False),
            ):
                table = model.explain(graph.ids[100], graph)
            table["kind"] = table["kind"] == "neighbour"
            return table.sort_values(["kind", "name"])["effect"].to_numpy()
    raise ValueError(f"Unknown output_name {output_name!r}.")


def list_output_names(model, config):
    is_regression = config.task == "regression"
    is_available = {
        "probabilities": True,
        "later_probabilities": True,
        "means": is_regression,
        "later_means": is_regression,
        "uncertainty": True,
        "sets": bool(model.calibration_size) and not is_regression,
        "metrics": bool(model.calibration_size),
        "beliefs": hasattr(model, "edge_table"),
        "leaderboard": hasattr(model, "leaderboard_"),
        "history": True,
        "novelty": config.has_diagnostics,
        "drift": config.has_diagnostics,
        "decision": config.has_diagnostics and not is_regression,
        "explanation": config.has_diagnostics,
    }
    return [name for name in is_available if is_available[name]]


def compute_outputs(model, config, output_names):
    """The outputs by name. Those named `later_*` are computed on the later graph."""
    graphs = {is_later: config.build_graph(is_later) for is_later in (False, True)}
    return {
        name: compute_output(name, model, graphs[name.startswith("later_")], config.task)
        for name in output_names
    }


def write_archive(path, outputs):
    arrays = {
        key: values if values.dtype == bool else values.astype(np.float32) for key, values in outputs.items()
    }
    with path.open("xb") as file:
        np.savez_compressed(file, **arrays)


def write_models(directory, model_names, archive_name):
    model_paths = {name: directory / f"{name}.hgnn" for name in model_names}
    for path in [*model_paths.values(), directory / archive_name]:
        if path.exists():
            raise FileExistsError(f"{path} exists, and a released file is never overwritten.")
    directory.mkdir(exist_ok=True)
    outputs = {}
    for model_name, path in model_paths.items():
        config = MODELS[model_name]
        model = fit_model(config)
        model.save(path)
        for output_name, values in compute_outputs(model, config, list_output_names(model, config)).items():
            outputs[f"{model_name} {output_name}"] = values
    write_archive(directory / archive_name, outputs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", help="the format version that the installed package writes")
    parser.add_argument("model_names", nargs="*", default=list(MODELS))
    parser.add_argument("--archive", default="expected.npz", help="the file name of the outputs")
    arguments = parser.parse_args()
    write_models(FORMATS_DIRECTORY / arguments.version, arguments.model_names, arguments.archive)
