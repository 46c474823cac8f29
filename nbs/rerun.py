"""Runs the notebooks named on the command line, and stores their outputs without what would make diffs noisy."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


def rerun_notebook(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    kernelspec = notebook.metadata.kernelspec
    NotebookClient(
        notebook,
        record_timing=False,
        skip_cells_with_tag="gpu",
        resources={"metadata": {"path": path.parent}},
    ).execute()
    notebook.metadata = {"kernelspec": kernelspec}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [
                output
                for output in cell.outputs
                if WIDGET_MIME_TYPE not in output.get("data", {}) and output.get("name") != "stderr"
            ]
            for node in (cell, *cell.outputs):
                if "execution_count" in node:
                    node.execution_count = None
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(argument, flush=True)
        rerun_notebook(Path(argument))
