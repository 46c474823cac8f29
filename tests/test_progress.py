"""The progress format depends on whether stderr is a terminal, and a `PosteriorView` follows a fit."""

import io
import logging
import re
from contextlib import redirect_stderr

import pytest

from hypergnn.views.explorer import PosteriorView
from hypergnn.views.figures import plot_posterior
from hypergnn.views.page import render_png


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def test_progress_is_logged_when_stderr_is_pipe(make_estimator, graph, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "hypergnn")
    with redirect_stderr(io.StringIO()) as pipe:
        make_estimator("GCN", epochs=3, verbose=True).fit(graph)
        make_estimator("GCN", epochs=3, verbose=False).fit(graph)
        (line,) = caplog.messages
        assert re.fullmatch(r"Training: epoch 3 of 3 after \d+ s, validation loss [\d.]+\. Done\.", line)
        monkeypatch.setattr("hypergnn.training.workers.LOG_INTERVAL_SECONDS", 0)
        make_estimator("GCN", epochs=3, verbose=True).fit(graph)
    assert len(caplog.messages) == 1 + 4 and pipe.getvalue() == ""


def test_progress_bar_is_shown_when_stderr_is_terminal(make_estimator, graph, caplog):
    caplog.set_level(logging.INFO, "hypergnn")
    with redirect_stderr(FakeTerminal()) as terminal:
        make_estimator("GCN", epochs=3, verbose=True).fit(graph)
    assert "\rTraining" in terminal.getvalue() and not caplog.messages


def test_posterior_view_ends_on_history_of_last_fit(make_estimator, graph):
    view = PosteriorView()
    make_estimator("STGCN", epochs=1).fit(graph, view)
    model = make_estimator("HyperUGCN", epochs=4, warmup=0).fit(graph, view)
    assert view.children[0].value == render_png(plot_posterior(model.history_, model.network_.space))


def test_posterior_view_rejects_model_without_posterior(make_estimator, graph):
    view = PosteriorView()
    with pytest.raises(ValueError, match="GCN has no single posterior"):
        make_estimator("GCN", epochs=1).fit(graph, view)
    with pytest.raises(ValueError, match="has seen no epoch"):
        view.plot()
