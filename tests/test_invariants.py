"""Three properties of every estimator and target, whatever identifies the rows.

1. Appending or reordering rows never lets `evaluate` score a training row.
2. Nothing after an example's cut-off changes its prediction.
3. A disconnected addition changes no prediction.
"""

import functools

import numpy as np
import pandas as pd
import pytest
from torch_geometric import nn as pyg_nn

import hypergnn as hg

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROW_COUNT, ROWS_PER_DAY = 60, 2
FEATURE_COLUMNS = ["x0", "x1", "x2"]
LABEL_COLUMNS = {"classification": ["y"], "regression": ["price"], "multilabel": ["is_new", "is_large"]}
ALL_LABEL_COLUMNS = [column for columns in LABEL_COLUMNS.values() for column in columns]
SETTINGS = {
    "hidden": 4,
    "epochs": 2,
    "warmup": 1,
    "draws": 2,
    "members": 2,
    "children": 1,
    "search_epochs": 1,
    "stages": 1,
    "heads": 2,
    "build_module": lambda in_channels, out_channels: pyg_nn.GCN(in_channels, 8, 2, out_channels),
    "runs": 1,
    "learning_rate": 0.05,
    "calibration_size": 0.5,
    "backbones": ["linear", "trees", "label propagation", "deep narrow"],  # the members that read labels
    "n_jobs": 1,
    "verbose": False,
    "device": "cpu",
}
ESTIMATOR_TASKS = [
    *((name, task) for name in ("AutoGNN", "HyperUGCN", "GASSO") for task in LABEL_COLUMNS),
    *((name, "classification") for name in ("SelfTuningGNN", *hg.baselines.__all__)),
]
UNDATED_GRAPH_KINDS = ["string_ids", "row_numbers", "no_ids"]
DATED_GRAPH_KINDS = ["dated_string_ids", "dated_no_ids", "dated_node_types"]
# Their random masks depend on the number of rows and edges, so they are exempt where that changes.
RANDOM_MASK_ESTIMATORS = {"DropGCN", "GKDEGCN"}


def parametrize_cases(graph_kinds, changes, is_applicable=lambda estimator_name, graph_kind, change: True):
    cases = [
        (estimator_name, task, graph_kind, change)
        for estimator_name, task in ESTIMATOR_TASKS
        for graph_kind in graph_kinds
        for change in changes
        if is_applicable(estimator_name, graph_kind, change)
    ]
    return pytest.mark.parametrize(("estimator_name", "task", "graph_kind", "change"), cases)


def generate_tables(row_count=ROW_COUNT, prefix="m", seed=0, first_day=0):
    """Nodes, and dated edges of weight 1. Tables with different `prefix` share no id and no card."""
    rng, rows = np.random.default_rng(seed), np.arange(row_count)
    classes = rng.permutation(rows % 2)
    features = rng.normal(size=(row_count, 3)) + classes[:, None] / 2
    nodes = pd.DataFrame(features, columns=FEATURE_COLUMNS).assign(
        id=[f"{prefix}{index}" for index in rng.permutation(row_count)],
        card=[f"{prefix}card{index}" for index in 4 * classes + rng.integers(4, size=row_count)],
        day=first_day + rows // ROWS_PER_DAY,
        y=np.array(["a", "b"])[classes],
        price=2 * classes + rng.normal(size=row_count) / 2,
        is_new=classes.astype(float),
        is_large=(features[:, 0] > 0.25).astype(float),
    )
    sources, targets = np.triu_indices(row_count, 1)
    is_edge = rng.random(len(sources)) < np.where(classes[sources] == classes[targets], 7, 1) / row_count
    edges = pd.DataFrame({"source": nodes["id"].to_numpy()[sources], "target": nodes["id"].to_numpy()[targets]})
    edges = edges.assign(weight=1.0, created=nodes["day"].to_numpy()[targets])
    return nodes, edges[is_edge]


def remove_labels(nodes):
    return nodes.assign(**dict.fromkeys(ALL_LABEL_COLUMNS, np.nan))


def build_typed_graph(nodes, edges, task):
    """The nodes as orders, with an undated customer for each card and one dated visit for each order."""
    customers = pd.DataFrame({"id": [f"mcard{index}" for index in range(8)], "age": np.linspace(-1, 1, 8)})
    visits = pd.DataFrame({"id": "visit_" + nodes["id"], "duration": nodes["x2"], "day": nodes["day"]})
    label = LABEL_COLUMNS[task]
    node_tables = {"order": nodes[["id", "x0", "x1", "day", *label]], "customer": customers, "visit": visits}
    edge_tables = {
        ("order", "follows", "order"): edges[["source", "target", "created"]],
        ("order", "placed_by", "customer"): pd.DataFrame({"order": nodes["id"], "customer": nodes["card"]}),
        ("visit", "made_by", "customer"): pd.DataFrame({"visit": visits["id"], "customer": nodes["card"]}),
    }
    return hg.read_graph(node_tables, edge_tables, label=label, task=task, time="day", edge_time="created")


def build_graph(nodes, edges, graph_kind, task):
    nodes, edges, label = nodes.reset_index(drop=True), edges.reset_index(drop=True), LABEL_COLUMNS[task]
    options = {"label": label, "task": task}
    if graph_kind != "row_numbers" and nodes[label].isna().all(axis=None):
        label, options = [], {"label": None}
    match graph_kind:
        case "string_ids":
            nodes, edges = nodes[["id", *FEATURE_COLUMNS, *label]], edges.drop(columns="created")
            return hg.read_graph(nodes, edges, weight="weight", **options)
        case "row_numbers":
            edge_index = [pd.Index(nodes["id"]).get_indexer(edges[end]) for end in ("source", "target")]
            labels, features = nodes[label].squeeze().to_numpy(), nodes[FEATURE_COLUMNS].to_numpy()
            weights = edges["weight"].to_numpy()
            return hg.Graph.from_arrays(np.stack(edge_index), labels, features, weights=weights, task=task)
        case "no_ids":
            return hg.read_graph(nodes[[*FEATURE_COLUMNS, "card", *label]], links="card", **options)
        case "dated_string_ids":
            nodes = nodes[["id", *FEATURE_COLUMNS, "card", "day", *label]]
            options |= {"weight": "weight", "links": "card", "time": "day", "edge_time": "created"}
            return hg.read_graph(nodes, edges, **options)
        case "dated_no_ids":
            nodes = nodes[[*FEATURE_COLUMNS, "card", "day", *label]]
            return hg.read_graph(nodes, links="card", time="day", **options)
        case "dated_node_types":
            return build_typed_graph(nodes, edges, task)
    raise ValueError(f"Unknown graph_kind {graph_kind!r}.")


@functools.cache
def build_fitted_graph(graph_kind, task):
    return build_graph(*generate_tables(), graph_kind, task)


@functools.cache
def fit_model(estimator_name, task, graph_kind):
    """One fit, which all the properties share."""
    model = getattr(hg.baselines if estimator_name in hg.baselines.__all__ else hg, estimator_name)()
    model.set_params(**{name: value for name, value in SETTINGS.items() if name in model.get_params()})
    return model.fit(build_fitted_graph(graph_kind, task))


@functools.cache
def predict_numbers(model, graph):
    """The numeric columns of `predict_table`: probabilities or means and intervals, and uncertainties."""
    # A higher coverage would give infinite intervals with so few calibration rows.
    numbers = model.predict_table(graph, coverage=0.8).select_dtypes("float").to_numpy()
    return np.arcsinh(numbers)  # single precision resolves an interval's end to 7 digits, however large it is


# 1. Identity


@functools.cache
def build_rearranged_graph(graph_kind, task, change):
    """The graph and its node table, whose index is each row's position in the fitted graph, or -1."""
    nodes, edges = generate_tables()
    if change != "reordered":
        new_nodes, _ = generate_tables(6, prefix="a", seed=1)
        new_nodes = new_nodes.assign(card=nodes["card"][:6]).set_axis([-1] * 6)
        edges = pd.concat([edges, edges[:6].assign(source=new_nodes["id"].to_numpy())])
        nodes = pd.concat([nodes, remove_labels(new_nodes) if change == "appended" else new_nodes])
    if change in ("reordered", "appended_reordered_split"):
        nodes = nodes.iloc[np.random.default_rng(2).permutation(len(nodes))]
    return build_graph(nodes, edges, graph_kind, task), nodes


@parametrize_cases(UNDATED_GRAPH_KINDS, ["appended", "reordered"])
def test_evaluate_scores_exactly_the_fitted_test_rows(estimator_name, task, graph_kind, change):
    model = fit_model(estimator_name, task, graph_kind)
    graph, nodes = build_rearranged_graph(graph_kind, task, change)
    is_test = nodes.index.isin(model.split_.test)
    try:
        scores = model.evaluate(graph)
    except ValueError as error:
        raise AssertionError(f"evaluate does not recognize the fitted rows: {error}") from error
    assert scores.nodes == is_test.sum()

    y_true = nodes.loc[is_test, LABEL_COLUMNS[task]].to_numpy()
    if task == "regression":
        errors = model.predict(graph)[is_test] - y_true[:, 0]
        assert scores["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), abs=1e-5)
        return
    probabilities = model.predict_proba(graph)[is_test]
    if task == "classification":
        likelihoods = probabilities[y_true == model.classes_]
    else:
        likelihoods = np.where(y_true == 1, probabilities, 1 - probabilities)
    assert scores["nll"] == pytest.approx(-np.log(likelihoods).mean(), abs=1e-5)


@parametrize_cases(UNDATED_GRAPH_KINDS, ["appended_reordered_split"])
def test_evaluate_skips_training_rows_in_a_given_test_split(estimator_name, task, graph_kind, change):
    model = fit_model(estimator_name, task, graph_kind)
    graph, nodes = build_rearranged_graph(graph_kind, task, change)
    graph = graph.with_split(0.1, 0.1, 0.8)
    fitted_rows = np.r_[model.split_.train, model.split_.val, model.split_.calibration]
    is_fitted = nodes.index[graph.split.test].isin(fitted_rows)
    assert model.evaluate(graph).nodes == (~is_fitted).sum()


# 2. Time

# Day 12 is in the training period, and day 27 in the test period.
CUTOFF_DAY_BY_CHANGE = {"later_rows": 27, "later_edges": 27, "later_features": 12, "later_labels": 12}


@functools.cache
def build_graph_with_changed_future(graph_kind, task, change):
    (nodes, edges), cutoff_day = generate_tables(), CUTOFF_DAY_BY_CHANGE[change]
    is_later = nodes["day"] > cutoff_day
    if change == "later_rows":
        new_nodes, _ = generate_tables(10, prefix="a", seed=1, first_day=cutoff_day + 1)
        new_nodes = new_nodes.assign(card=nodes["card"][:10], x2=50.0)
        new_edges = edges[:10].assign(source=new_nodes["id"].to_numpy(), created=new_nodes["day"].to_numpy())
        nodes, edges = pd.concat([nodes, new_nodes]), pd.concat([edges, new_edges])
    elif change == "later_edges":  # between earlier nodes
        ends = {"source": nodes["id"][:20].to_numpy(), "target": nodes["id"][30:50].to_numpy()}
        edges = pd.concat([edges, pd.DataFrame(ends).assign(weight=1000.0, created=cutoff_day + 1)])
    elif change == "later_features":
        nodes.loc[is_later, FEATURE_COLUMNS] *= -20
    else:
        nodes.loc[is_later, "y"] = nodes["y"].map({"a": "b", "b": "a"})
        nodes.loc[is_later, ["price", "is_new", "is_large"]] = 1 - nodes[["price", "is_new", "is_large"]]
    return build_graph(nodes, edges, graph_kind, task)


def is_time_case_applicable(estimator_name, graph_kind, change):
    if estimator_name in RANDOM_MASK_ESTIMATORS and change in ("later_rows", "later_edges"):
        return False
    return (graph_kind, change) != ("dated_no_ids", "later_edges")  # it has no edge table


@parametrize_cases(DATED_GRAPH_KINDS, CUTOFF_DAY_BY_CHANGE, is_time_case_applicable)
def test_nothing_after_the_cutoff_changes_a_prediction(estimator_name, task, graph_kind, change):
    model = fit_model(estimator_name, task, graph_kind)
    earlier_count = (CUTOFF_DAY_BY_CHANGE[change] + 1) * ROWS_PER_DAY
    expected = predict_numbers(model, build_fitted_graph(graph_kind, task))
    actual = predict_numbers(model, build_graph_with_changed_future(graph_kind, task, change))
    np.testing.assert_allclose(actual[:earlier_count], expected[:earlier_count], atol=1e-5, rtol=0)


# 3. Locality

# The large additions move the fraction of labelled rows far from that of the fitted graph.
ADDED_ROW_COUNTS = {
    "unlabelled": 180,
    "labelled": 8,
    "heavy_edges": 8,
    "unlabelled_to_unlabelled": 8,
    "labelled_to_unlabelled": 60,
}
PREPENDED_ROW_COUNT = 8


@functools.cache
def build_graphs_without_and_with_addition(graph_kind, task, change):
    """The addition has two components, whose rows and ids come before and after those of the fitted graph."""
    nodes, edges = generate_tables()
    original = build_fitted_graph(graph_kind, task)
    if change.endswith("_to_unlabelled"):
        nodes = remove_labels(nodes)
        original = build_graph(nodes, edges, graph_kind, task)
    first_nodes, first_edges = generate_tables(PREPENDED_ROW_COUNT, prefix="a", seed=1)
    last_nodes, last_edges = generate_tables(ADDED_ROW_COUNTS[change], prefix="z", seed=2)
    if not change.startswith("labelled"):
        first_nodes, last_nodes = remove_labels(first_nodes), remove_labels(last_nodes)
    if change == "heavy_edges":
        last_edges = last_edges.assign(weight=1e5)
    nodes, edges = pd.concat([first_nodes, nodes, last_nodes]), pd.concat([first_edges, edges, last_edges])
    return original, build_graph(nodes, edges, graph_kind, task)


def is_addition_case_applicable(estimator_name, graph_kind, change):
    return estimator_name not in RANDOM_MASK_ESTIMATORS and (graph_kind, change) != ("no_ids", "heavy_edges")


@parametrize_cases(UNDATED_GRAPH_KINDS, ADDED_ROW_COUNTS, is_addition_case_applicable)
def test_disconnected_addition_changes_no_prediction(estimator_name, task, graph_kind, change):
    model = fit_model(estimator_name, task, graph_kind)
    original, extended = build_graphs_without_and_with_addition(graph_kind, task, change)
    actual = predict_numbers(model, extended)[PREPENDED_ROW_COUNT : PREPENDED_ROW_COUNT + ROW_COUNT]
    np.testing.assert_allclose(actual, predict_numbers(model, original), atol=1e-5, rtol=0)
