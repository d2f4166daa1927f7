"""Measures the built-in models on one device of each kind, and writes the profile file that `gpuproof plan` reads."""

import math
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from gpuproof.cluster import Cluster
from gpuproof.core.files import write_atomically
from gpuproof.core.outcome import NotVerified
from gpuproof.core.records.packing import ModelProfile, ProfilePoint, ProfilesRecord
from gpuproof.core.steps import step
from gpuproof.fleet.devices import Placement, Pool
from gpuproof.packing.demand import FORMAT_VERSION, device_name
from gpuproof.packing.offered import is_plannable
from gpuproof.pods.members import Member
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result, require_device

PROFILE_FILE = "profiles.yaml"


class Profiler:
    """The `profiler` fixture."""

    def __init__(self, cluster: Cluster, folder: Path) -> None:
        self._cluster, self._site, self._journal, self._file = (
            cluster,
            cluster.site,
            cluster.journal,
            folder / PROFILE_FILE,
        )

    @step
    def assert_answers_right_at_each_batch_size(self) -> None:
        settings = self._site.packing
        self._cluster.gate.take_fleet()
        cohort = self._cluster.pods.launch_on(self._placements()).continue_after_failures()
        cohort.assert_distinct_devices()

        def measure(member: Member) -> list[ModelProfile]:
            kind, profiles = cohort.kind_of(member), []
            for model in dict.fromkeys(settings.profile):
                sizing = {"model": model, "width": settings.width}
                payload = Payload(
                    "inference-profile", sizing | {"device": self._site.device, "seconds": settings.each_batch}
                )
                result = cohort.commands.run(member, payload)
                require_device(result, self._site.device)
                source, points = self._source(member, result), [ProfilePoint(**each) for each in points_of(result)]
                profiles.append(ModelProfile(model, settings.width, kind.model, kind.profile, source, points))
            return profiles

        profiles = [each for found in cohort.each(measure, "the profiles", cohort.members).values() for each in found]
        document = {"version": FORMAT_VERSION, "profiles": list(map(asdict, profiles))}
        write_atomically(self._file, yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=120))
        self._journal.record(ProfilesRecord(profiles=profiles))
        self._journal.note(f"Wrote {len(profiles)} profiles to {self._file}.")

    def _placements(self) -> list[Placement]:
        kinds: dict[str, list[Pool]] = defaultdict(list)
        for pool in filter(is_plannable, self._cluster.read_fleet().pools):
            kinds[device_name(pool.kind.model, pool.kind.profile)].append(pool)
        placements: list[Placement] = []
        for name, pools in kinds.items():
            # A device that others share can be neither timed nor spared.
            usable = [pool for pool in pools if pool.free and not pool.obstacle and not pool.may_share_with_tenants]
            if not usable:
                self._journal.could_not_verify(f"no {name} is free on a node that we may use, so it has no profile")
            elif len(placements) == self._site.limits.max_gpus:
                self._journal.could_not_verify(f"limits.max_gpus left {name} without a profile")
            else:
                pool = max(usable, key=lambda pool: (pool.kind.is_exclusive, -pool.used_by_others))
                placements.append(Placement((pool.kind,), node=pool.node))
        if not placements:
            raise NotVerified("no device is free on a node that we may use")
        return placements

    def _source(self, member: Member, result: Result) -> str:
        how = "simulated" if self._site.simulated else "measured"
        computed = result["computed_on"]
        return (
            f"{how} in run {self._cluster.gate.run.id} on {member.node}: {computed['name']}, torch {computed['torch']}"[
                :300
            ]
        )


def points_of(result: Result) -> list[dict[str, Any]]:
    return [
        {
            "batch": point["batch"],
            "throughput": round(point["throughput"], 3),
            "p99": f"{math.ceil(point['p99'] * 1e6) / 1000:.3f}ms",
            "memory": f"{math.ceil(point['memory'] / 2**20)}Mi",
        }
        for point in result["points"]
    ]
