"""Imported by the process that commands are forked from, to do once what each would otherwise do for itself."""

import importlib
import pkgutil

import gpuproof
from gpuproof.core.causes import all_causes
from gpuproof.report.html import report_html
from gpuproof.report.results import Results

# Not pytest's plugins, which it wants to import itself, nor the modules that import torch or the solver.
LIBRARIES = [
    "kubernetes.client",
    "kubernetes.config",
    "kubernetes.utils",
    "execnet",
    "allure_commons",
    "asyncio",
    "pdb",
    "doctest",
]
LEFT_OUT = {"__main__", "sandbox", "payload", "suite", "exact", "planner"}


def modules_of(package):
    for module in pkgutil.iter_modules(package.__path__):
        if module.name not in LEFT_OUT:
            yield importlib.import_module(f"{package.__name__}.{module.name}")


for library in LIBRARIES:
    importlib.import_module(library)
for each in modules_of(gpuproof):
    list(modules_of(each) if hasattr(each, "__path__") else ())
all_causes()
report_html(Results(run_id="warmup", simulated=True, gpuproof="0", started=""))  # compiles the templates
