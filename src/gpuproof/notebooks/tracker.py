"""Follows Notebook resources and their volumes, beside their pods."""

from gpuproof.kube.kinds import NOTEBOOK, VOLUME_CLAIM, Kind, Object, annotations_of, is_deleting, labels_of, name_of
from gpuproof.kube.watch import Listener
from gpuproof.pods.members import Member
from gpuproof.pods.tracker import Tracker, culled

STOPPED = "kubeflow-resource-stopped"
LOCK = "odh-notebook-controller-lock"  # OpenShift AI's value for it, until its controller has prepared the notebook


class NotebookTracker(Tracker):
    """A tracker for members that are Notebook resources."""

    def _listeners(self) -> dict[Kind, Listener]:
        return super()._listeners() | {NOTEBOOK: self._notebook, VOLUME_CLAIM: self._volume}

    def _member_of(self, pod: Object) -> Member | None:
        return self._members.get(labels_of(pod).get("notebook-name") or name_of(pod))

    def _notebook(self, notebook: Object, gone: bool, at: float) -> None:
        member = self._members.get(name_of(notebook))
        if member is None or self._stopped:
            return
        member.notebook = notebook
        stop = annotations_of(notebook).get(STOPPED)
        if gone or is_deleting(notebook) or stop not in (None, LOCK, member.our_stop):
            # This explains more than the deletion of its pod, which may have been seen first.
            if member.failure is None or member.pod_was_deleted:
                member.failure = culled(member, "deleted" if stop in (None, LOCK) else "stopped", at)
                member.pod_was_deleted = False
        elif stop is None:
            member.marks.setdefault("unlocked", at)

    def _volume(self, volume: Object, gone: bool, at: float) -> None:
        if member := self._members.get(name_of(volume)):
            member.volume = volume
            if volume.get("status", {}).get("phase") == "Bound":
                member.marks.setdefault("volume_bound", at)
