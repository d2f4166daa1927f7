"""What shows only between the courses of a slot, once they have started."""

from gpuproof.core.outcome import Problem, some
from gpuproof.courses.capacity import nodes_of, share_devices
from gpuproof.courses.course_run import CourseRun
from gpuproof.pods.judgements import shared_devices

FOR_LACK_OF_ROOM = ("too-few-slices", "node-full", "attach-limit")


def name_rivals(runs: list[CourseRun]) -> None:
    """The sums left room, but the scheduler gave another course what this one could not do without."""
    for run in runs:
        nodes = nodes_of(run.setup)
        for problem in (each for each in run.cohort.journal.problems if each.cause in FOR_LACK_OF_ROOM):
            if rivals := [
                f"{other.setup.course.name}, which has {count} notebooks on the nodes that this course can use"
                for other in runs
                if other is not run
                and (problem.cause != "too-few-slices" or share_devices(run.setup, other.setup))
                and (count := sum(member.node in nodes for member in other.cohort.launched))
            ]:
                problem.details["competes with"] = "; ".join(rivals)


def compare_devices(runs: list[CourseRun]) -> None:
    """Each course has looked among its own notebooks already."""
    run_of = {
        member: run
        for run in runs
        for member in run.cohort.launched
        if member.is_ready and run.cohort.kind_of(member).is_exclusive
    }
    for uuid, sharers in shared_devices(run_of).items():
        journals = {run_of[each].setup.course.name: run_of[each].cohort.journal for each in sharers}
        if len(journals) < 2:
            continue
        nodes, courses = sorted({str(each.node) for each in sharers}), some(sorted(journals))
        summary, subjects = f"the exclusive device {uuid} is in notebooks of {courses}", [each.name for each in sharers]
        for journal in journals.values():
            if run_of[sharers[0]].cohort.fleet.knows_sharing_on(nodes[0]):
                journal.fail([Problem("device-shared", summary, nodes=nodes, subjects=subjects)])
            else:
                journal.could_not_verify(
                    f"{courses} share devices on {nodes[0]}, and no label says whether they should; "
                    "run GPU Feature Discovery there, or set gpus.unlabelled_are_exclusive"
                )
