"""The results section of the README. Every figure in it is computed from the rows in results/runs/."""

from pathlib import Path

import numpy as np
import pandas as pd

CITATION_GRAPHS = {"cora": "Cora", "citeseer": "CiteSeer", "pubmed": "PubMed"}
GRAPHS = CITATION_GRAPHS | {"computers": "Computers", "minesweeper": "minesweeper"}


def read_runs(experiment: str, query: str = "seed >= 0") -> pd.DataFrame:
    return pd.read_csv(Path(__file__).parent / "results" / "runs" / f"{experiment}.csv").query(query)


def format_table(runs_by_method: dict[str, pd.DataFrame]) -> str:
    """A Markdown table of mean accuracy and NLL, with a row for each method and a column for each of `GRAPHS`."""
    rows = [["", *GRAPHS.values()], ["---"] * (len(GRAPHS) + 1)]
    for method, runs in runs_by_method.items():
        means = runs.groupby("dataset")[["accuracy", "nll"]].mean().loc[list(GRAPHS)]
        rows.append([method, *(f"{100 * accuracy:.1f} ({nll:.3f})" for accuracy, nll in means.to_numpy())])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def format_accuracies(experiment: str, method: str) -> str:
    """The mean accuracy in per cent on each of `CITATION_GRAPHS`."""
    means = read_runs(experiment, f"method == '{method}'").groupby("dataset")["accuracy"].mean()
    return " / ".join(f"{100 * means[dataset]:.1f}" for dataset in CITATION_GRAPHS)


def build_results_section() -> str:
    titles = {
        "AutoGNN": "`AutoGNN`",
        "AutoGluon": "AutoGluon",
        "trees": "boosted trees",
        "linear": "linear model",
    }
    benchmark = {title: read_runs("league-peer", f"method == '{name}, 30 s'") for name, title in titles.items()}
    losses = pd.DataFrame({title: runs.groupby("dataset")["nll"].mean() for title, runs in benchmark.items()})
    ratios = losses.pop("`AutoGNN`") / losses.min(axis=1)
    coverage = 100 * read_runs("auto", "method == 'AutoGNN, default'")["coverage"]
    cora_seconds = read_runs("speed-calls", "dataset == 'cora' and call == 'fit'")["seconds"].item()
    latency = read_runs("serving", "arm == 'labels' or dataset == '5000000'")["predict_median_ms"]
    largest_fit = read_runs("scale-auto").set_index("dataset").loc["10000000+narrow"]
    return f"""## Results

Test accuracy in per cent and, in brackets, the negative log-likelihood (NLL), which is better when lower. Every method has 30 seconds on one thread, and the figures are means over seeds. `AutoGNN` keeps no labels back for prediction sets here, and reads its neighbours' training labels, as the other three do. Many of the differences in accuracy are within the sampling error of the test nodes.

{format_table(benchmark)}

- On {(ratios < 1).sum()} of the {len(ratios)} graphs and splits of [the benchmark](results/auto.ipynb), `AutoGNN` has a lower NLL than the best of those three baselines: {np.exp(np.log(ratios).mean()):.2f} times that baseline's on average, and {ratios.max():.2f} times at worst.
- On {" / ".join(CITATION_GRAPHS.values())}, over several seeds, [`HyperUGCN`](results/hyperu.ipynb) has an accuracy of {format_accuracies("hyperu", "HyperU-GCN")}, against {format_accuracies("hyperu", "GCN + temperature")} for a GCN with a temperature. On its own split, [`GASSO`](results/gasso.ipynb) has {format_accuracies("gasso", "GASSO")}, against {format_accuracies("gasso", "GCN")} for a wide GCN.
- The 90 % prediction sets of [single default fits](results/auto.ipynb) covered from {coverage.min():.1f} to {coverage.max():.1f} % of their test nodes.
- [A scorer](results/speed.ipynb#serving) answers for one new payment in {latency.min():.0f} to {latency.max():.0f} ms on one thread, with up to five million rows of history.
- [On two cores](results/speed.ipynb), a default fit takes {cora_seconds:.0f} seconds on Cora. A synthetic graph of ten million nodes takes {largest_fit["seconds"] / 60:.0f} minutes and {largest_fit["peak_gib"]:.0f} GiB."""
