"""Forks each notebook's kernel from a server process that has already imported the slow libraries.

Only third-party modules are preloaded, so each notebook imports hypergnn itself and shares no state with another.
"""

import gc
import multiprocessing
import os
import sys
import threading
import time

PRELOADED_MODULES = [
    "ipykernel.kernelapp",
    "ipykernel.debugger",
    "matplotlib.pyplot",
    "matplotlib.backends.backend_agg",
    "networkx",
    "pandas",
    "pytest",
    "scipy.stats",
    "sklearn.ensemble",
    "sklearn.linear_model",
    "torch",
    "torch._dynamo",  # imported by the first optimizer
    "torch_geometric",
]


def exit_with_parent() -> None:
    multiprocessing.parent_process().join()
    os._exit(1)


def run_kernel(arguments: list[str], working_directory: str, environment: dict[str, str]) -> None:
    """Runs in the forked process: restores the state of a new interpreter, then starts the kernel."""
    import matplotlib
    import numpy as np
    import torch
    from ipykernel.kernelapp import IPKernelApp

    gc.freeze()  # a collection would copy every page of the preloaded modules
    os.setsid()
    os.chdir(working_directory)
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    threading.Thread(target=exit_with_parent, daemon=True).start()

    # A fork inherits the server's RNG states, which would make an unseeded notebook look deterministic.
    torch.seed()
    np.random.seed()
    # These two detect the notebook at import time, when there was no kernel.
    matplotlib.rcParams["backend"] = "module://matplotlib_inline.backend_inline"
    for name in ("tqdm.auto", "tqdm.autonotebook"):
        sys.modules.pop(name, None)
    IPKernelApp.launch_instance(arguments)


class ForkedKernel:
    """Replaces jupyter_client's `launch_kernel`, with the part of `Popen` that its provisioner uses."""

    stdin = stdout = stderr = None

    def __init__(self, command: list[str], cwd: str, env: dict[str, str], **_popen_options: object) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED_MODULES)
        arguments = command[command.index("-f") :]
        self.process = context.Process(target=run_kernel, args=(arguments, cwd, env))
        self.process.start()
        self.pid = self.process.pid
        # The provisioner records the process group on return, and signals it. It must not be pytest's own.
        while self.process.is_alive() and os.getpgid(self.pid) != self.pid:
            time.sleep(0.005)

    def poll(self) -> int | None:
        return self.process.exitcode

    def wait(self) -> int | None:
        self.process.join()
        return self.process.exitcode

    def send_signal(self, signal_number: int) -> None:
        os.kill(self.pid, signal_number)
