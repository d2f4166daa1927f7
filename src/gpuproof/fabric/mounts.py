"""Where a notebook's volumes are mounted, and whether the data set is mounted alike everywhere."""

from collections import Counter
from pathlib import PurePosixPath

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import Problem
from gpuproof.pods.contents import main_container
from gpuproof.pods.members import Member
from gpuproof.workloads.results import Result

USUAL_HOME = "/home/jovyan"  # a hub's pod need not say where its image has it


def judge_mounts(results: dict[Member, Result], must_be_read_only: bool, journal: Journal) -> list[Problem]:
    problems = []
    if must_be_read_only and (writable := [m for m, result in results.items() if not result["is_read_only"]]):
        summary = f"the data set is writable in {len(writable)} of {len(results)} notebooks"
        problems.append(Problem("data-set-writable", summary, nodes=_nodes_of(writable)))
    listings = {member: result["listing"] for member, result in results.items() if result["listing"]}
    if len(listings) < len(results):
        journal.note(
            f"The files of {len(results) - len(listings)} notebooks were not compared with the others': "
            "a folder is too large, or listing it took longer than perf.storage.duration."
        )
    # A wrong mount belongs to a node, so the nodes vote.
    votes = Counter(listing for listing, _ in {(listing, member.node) for member, listing in listings.items()})
    if len(votes) > 1 and must_be_read_only:
        (usual, most), (_, next_most) = votes.most_common(2)
        odd = [member for member, listing in listings.items() if listing != usual or most == next_most]
        counts = ", ".join(sorted({f"{results[member]['files']} files on {member.node}" for member in listings})[:8])
        summary = f"the notebooks see {len(votes)} different lists of files in the data set"
        problems.append(Problem("data-set-differs", summary, nodes=_nodes_of(odd), details={"listed": counts}))
    return problems


def claims_of(member: Member) -> list[tuple[str, str, bool]]:
    """The path and the name of each mounted claim, and whether it is read-only. Outer mounts come first."""
    volumes = (member.pod or {})["spec"].get("volumes", [])
    claims = {each["name"]: each["persistentVolumeClaim"] for each in volumes if "persistentVolumeClaim" in each}
    return sorted(
        (at["mountPath"], claim["claimName"], bool(at.get("readOnly") or claim.get("readOnly")))
        for at in main_container(member).get("volumeMounts", [])
        if (claim := claims.get(at["name"]))
    )


def home_of(member: Member) -> tuple[str, str] | None:
    """The folder and its claim. Any other writable claim may hold other people's files, and is never written to."""
    container, writable = main_container(member), [each[:2] for each in claims_of(member) if not each[2]]
    variables = {each["name"]: each.get("value") for each in container.get("env", [])}
    working = container.get("workingDir")
    for folder in filter(None, (working, variables.get("HOME"), USUAL_HOME)):
        if claims := [claim for path, claim in writable if is_within(folder, path)]:
            return "." if folder == working else folder, claims[-1]
    return None


def is_within(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)


def _nodes_of(members: list[Member]) -> list[str]:
    return sorted({str(member.node) for member in members})
