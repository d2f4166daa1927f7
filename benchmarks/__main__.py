"""Runs the named benchmarks, or all. Each yields what it measured, the value, and the most that the value may be."""

import importlib
import sys

# Imported on demand, so that those of a device run where only torch is installed.
MODULES = ("devices", "launch", "packing", "audit", "report")


def find(names):
    found = {}
    for module in MODULES:
        found |= importlib.import_module(f"benchmarks.{module}").BENCHMARKS
        if names and set(names) <= found.keys():
            break
    if unknown := set(names) - found.keys():
        sys.exit(f"there is no benchmark {unknown.pop()}; choose from {', '.join(found)}")
    return [found[name] for name in names or found]


missed = False
for benchmark in find(sys.argv[1:]):
    for what, value, target in benchmark():
        print(f"{'met' if value <= target else 'MISSED':<8}{what}: {value:.3g} (at most {target})", flush=True)
        missed |= value > target
sys.exit(missed)
