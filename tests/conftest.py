import sys
from functools import partial

import hypothesis
import numpy as np
import pytest
import scipy.sparse as sp
from torch_geometric.nn import GraphSAGE

from hypergnn.cli import main
from hypergnn.data.synthetic import make_synthetic_graph
from hypergnn.loading import ESTIMATORS, load

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, phases=["explicit", "generate"]
)
hypothesis.settings.load_profile("seeded")

FAST_SETTINGS = {
    "hidden": 16,
    "epochs": 30,
    "warmup": 3,
    "draws": 4,
    "members": 2,
    "children": 2,
    "search_epochs": 5,
}
FAST_SETTINGS |= {
    # A bias before batch normalization has only rounding errors as its gradient, which Adam would amplify.
    "build_module": lambda in_channels, out_channels: GraphSAGE(
        in_channels, 16, 2, out_channels, norm="batch_norm", bias=False
    ),
    "runs": 2,
    "backbones": ("shallow", "no graph"),
    "dropout": 0.2,
    "learning_rate": 0.02,
    "verbose": False,
    "device": "cpu",
}


@pytest.fixture(scope="session")
def make_estimator():
    """Returns a factory that builds an estimator by class name, with FAST_SETTINGS as its defaults."""

    def make(name, **settings):
        model = ESTIMATORS[name]()
        return model.set_params(
            **{key: FAST_SETTINGS[key] for key in FAST_SETTINGS.keys() & model.get_params()} | settings
        )

    return make


@pytest.fixture(scope="session")
def load_model():
    """Returns `hypergnn.load`, with the module of FAST_SETTINGS."""
    return partial(load, modules={"build_module": FAST_SETTINGS["build_module"]})


@pytest.fixture(scope="session")
def graph():
    return make_synthetic_graph(0.6, 12, nodes=150, classes=3, degree=6).with_split(0.4, 0.3, 0.2)


@pytest.fixture(scope="session")
def sparse_graph(graph):
    """`graph` with 300 sparse binary features, of which each class favors a distinct block of 100."""
    words = sp.random_array((150, 300), density=0.1, random_state=np.random.default_rng(0)).toarray() > 0
    for node, label in enumerate(graph.labels):
        words[node, [word for word in range(300) if word // 100 != label and word % 4]] = False
    return graph.replace_nodes(matrix=sp.csr_array(words, dtype="float32"))


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """A function that runs a command line in `tmp_path`, and returns its exit code."""

    def run_line(line):
        monkeypatch.setattr(sys, "argv", ["hypergnn", *line.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code

    monkeypatch.chdir(tmp_path)
    return run_line
