"""How tests and notebook cells are run: gated if they need a GPU or the public graphs, and never unseeded."""

import gc
import sys

import pytest
import torch

from hypergnn.io.datasets import list_raw_files

AVAILABLE = {
    "gpu": torch.cuda.is_available(),
    "data": all(path.exists() for name in ("cora", "citeseer", "photo") for path in list_raw_files(name)),
}

# PyTorch starts each process from a random 64-bit seed, so a small seed is one that the notebook set.
IS_SEEDED = """
assert (lambda torch: not torch or torch.initial_seed() < 2**32 or torch.get_rng_state().equal(
    torch.Generator().manual_seed(torch.initial_seed()).get_state()
))(__import__("sys").modules.get("torch"))
"""


def pytest_configure(config):
    # xdist would start with the files that have most tests. In argument order, the short notebooks run last.
    config.option.loadscopereorder = False
    # Forking is unsafe on macOS and after CUDA is initialized. There each kernel is a new interpreter.
    if config.getoption("nbval_current_env", False) and sys.platform == "linux" and not AVAILABLE["gpu"]:
        from jupyter_client.provisioning import local_provisioner

        from tests.forked_kernel import ForkedKernel

        local_provisioner.launch_kernel = ForkedKernel


def pytest_collection_modifyitems(items):
    for item in items:
        requirements = {marker.name for marker in item.iter_markers()}
        if cell := getattr(item, "cell", None):
            cell.execution_count = 1  # nbval fails a cell that has outputs and no count
            requirements |= set(cell.metadata.get("tags", []))
        for requirement in requirements & AVAILABLE.keys():
            if not AVAILABLE[requirement]:
                item.add_marker(pytest.mark.skip(reason=f"needs {requirement}"))


def pytest_collection_finish():
    gc.freeze()  # the garbage collector then skips the imported libraries and the collected items


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    torch.manual_seed(0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fails a cell that uses PyTorch's RNG before its notebook sets a seed. A reader's kernel is unseeded too."""
    yield
    if hasattr(item, "cell"):
        reply = item.parent.kernel.kc.execute_interactive(
            IS_SEEDED, store_history=False, stop_on_error=False, timeout=60, output_hook=lambda message: None
        )
        if reply["content"]["status"] != "ok":
            pytest.fail("Random numbers were drawn without a seed. Call torch.manual_seed first.")
