"""Draws pairs of planted faults that one run must both name, and runs them."""

import itertools
import random

from gpuproof.sandbox.monitoring.alertmanager import find_program
from selftests.cluster import test_gpu_faults as gpus
from selftests.cluster import test_monitoring_faults as monitoring
from selftests.cluster.test_faults import FAILURES as LAUNCHING
from selftests.harness import run

CLASS = "whole_class"
# These leave no pod anywhere, or end the run on purpose, so that nothing else can be measured.
END_EVERYTHING = {"gpu-quota", "limit-range", "policy-denied", "webhook-down", "untolerated-taint"}
END_EVERYTHING |= {"controller-strain", "node-lost"}
DISABLE_A100_2 = {"image-pull", "device-admission", "nvml-unknown-error", "no-cuda", "mig-layout"}
NEED_PODS_ON_A100_2 = DISABLE_A100_2 | {"device-shared", "wrong-results", "slow-gpu", "power-brake", "pcie-degraded"}
NEED_PODS_ON_A100_2 |= {"claimless-access", "noisy-neighbour", "brake-at-full-load", "missing-gpu", "exporter-down"}
END_THE_CLASS = {"volume-unbound", "crash-loop", "auth-open"}

# Fault: the check that finds it, and its cause.
FAULTS = (
    {name: (CLASS, name) for name in LAUNCHING if name not in END_EVERYTHING}
    | {name: (row[0], gpus.CAUSES.get(name, [name])[0]) for name, row in gpus.FAILURES.items()}
    | {
        name: (row[0], monitoring.CAUSES.get(name, name))
        for name, row in monitoring.FAILURES.items()
        if find_program() or name not in monitoring.PAST_PROMETHEUS
    }
)


def hides(first, second):
    """Whether the first leaves nothing to measure the second on."""
    check, other = FAULTS[first][0], FAULTS[second][0]
    return (
        (first in DISABLE_A100_2 and second in NEED_PODS_ON_A100_2)
        or (first in END_THE_CLASS and other in (CLASS, "shared_memory"))
        or (first == "mig-layout" and other == CLASS)  # the class then has no room, and is not launched
        or (first in ("culled", "device-admission") and second == "attach-limit")  # ended pods free their volumes
        or (first in monitoring.FAILURES and second in monitoring.FAILURES and monitoring.ALERT in (check, other))
        or FAULTS[first][1] == FAULTS[second][1]  # one cause would count for both
    )


def draw(count, seed):
    """A third share a check and a third disable a node, since that is where one fault can hide another."""
    pairs = [pair for pair in itertools.combinations(FAULTS, 2) if not hides(*pair) and not hides(*pair[::-1])]
    in_one_check = [pair for pair in pairs if FAULTS[pair[0]][0] == FAULTS[pair[1]][0]]
    disabling = [pair for pair in pairs if DISABLE_A100_2 & set(pair) and pair not in in_one_check]
    others = [pair for pair in pairs if pair not in in_one_check + disabling]
    seeded = random.Random(seed)
    return [pair for kind in (in_one_check, disabling, others) for pair in seeded.sample(kind, count // 3)]


def both_are_named(pair, folder):
    checks = " or ".join(FAULTS[name][0] for name in pair)
    faults = [f"--fault={name}" for name in pair]
    outcome = run(folder, "--sandbox", "--fleet=small", *faults, "-k", checks)
    named = {problem["cause"] for problem in outcome.collected("problems")} if outcome.status == 1 else set()
    are_named = {FAULTS[name][1] for name in pair} <= named
    print(f"{' with '.join(pair)}: {', '.join(sorted(named))}", "" if are_named else outcome.output, flush=True)
    return are_named
