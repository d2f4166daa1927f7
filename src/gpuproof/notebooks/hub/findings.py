"""Names the cause of a spawn that the hub ended or refused, or that we did not request."""

import json
import re
from contextlib import suppress
from dataclasses import replace

from gpuproof.core.web import Reply
from gpuproof.notebooks.hub.api import HubApi
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Finding, Member, Outlook

LONGEST_QUOTE = 600


def withheld(reason: str, words: str = "") -> Finding:
    return Finding("spawn-withheld", f"were held back to protect the hub, since {reason}", words, Outlook.FINAL)


EXHAUSTED = withheld("two of this run's spawns in a row had failed")
INTERRUPTED = withheld("a pending spawn lost its pod, as it does when the hub times it out")


def refusal_in(message: str) -> str | None:
    """The API server's own words, which KubeSpawner passes on inside a dump of the whole response."""
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(message.partition("HTTP response body: ")[2])["message"])
    return None


def blame_spawn(cohort: Cohort, member: Member, message: str | None) -> None:
    """For a spawn that the hub has ended. What its pod showed until then explains more than a timeout does."""
    words = (message or "the hub gives no reason; it may have restarted, or someone cancelled the spawn")[
        :LONGEST_QUOTE
    ]
    if member.pod_was_deleted and not message:
        return
    if member.pod_was_deleted:
        member.failure, member.pod_was_deleted = None, False
    if member.pod:
        found = cohort.diagnosis_of(member)
        if not found or found.outlook is Outlook.STARTING:
            found = Finding("spawn-failed", "were ended by the hub before they were ready")
        member.failure = replace(found, words="\n".join(filter(None, [found.words, words])), outlook=Outlook.FINAL)
    elif refusal := refusal_in(message or ""):
        member.refusal = refusal
    elif message and any(other.is_ready for other in cohort.launched):
        member.failure = Finding("spawn-failed", "were ended by the hub before they had a pod", words, Outlook.FINAL)
    else:
        is_mistyped = re.search("No such profile", words)
        summary = "ask for a profile that the hub does not have" if is_mistyped else "got no pod from the hub"
        member.failure = Finding("spawn-refused", summary, words, Outlook.FINAL)


def at_the_server_limit(api: HubApi, reply: Reply, size: int) -> Finding:
    """The API does not tell `active_server_limit`, but so many servers are active now."""
    if (limit := api.active_servers()) < size:
        summary = f"are over the hub's limit of {limit} active servers"
        return Finding("hub-server-limit", summary, str(reply), Outlook.FINAL)
    return withheld(f"other people's servers use part of its limit of {limit} active servers", str(reply))
