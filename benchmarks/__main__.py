"""Runs the named benchmarks, or all. Each yields what it measured, the value, and the most that the value may be."""

import importlib
import sys

# Imported on demand, so that those of a device run where only torch is installed. They come last,
# since a child's peak memory starts from its parent's.
MODULES = {
    "launch": ("submit", "phases"),
    "runner": ("crowded", "whole-class", "growth"),
    "hub": ("hub",),
    "workloads": ("one-hold",),
    "audit": ("audit",),
    "report": ("report", "imports"),
    "history": ("history",),
    "packing": ("optimality", "scaling"),
    "devices": ("matmul", "staged-load"),
}
MODULE_OF = {name: module for module, names in MODULES.items() for name in names}

asked = set(sys.argv[1:] or MODULE_OF)
if unknown := asked - MODULE_OF.keys():
    sys.exit(f"there is no benchmark {unknown.pop()}; choose from {', '.join(MODULE_OF)}")
missed = False
for name in (name for name in MODULE_OF if name in asked):
    benchmark = getattr(importlib.import_module(f"benchmarks.{MODULE_OF[name]}"), name.replace("-", "_"))
    for what, value, target in benchmark():
        print(f"{'met' if value <= target else 'MISSED':<8}{what}: {value:.3g} (at most {target})", flush=True)
        missed |= value > target
sys.exit(missed)
