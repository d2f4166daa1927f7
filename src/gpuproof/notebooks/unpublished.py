"""Keeps other pods out of Kubeflow notebooks that no gateway guards, since their images start Jupyter with no token."""

from gpuproof.core.outcome import NotVerified
from gpuproof.kube.kinds import CONFIG_MAP, NETWORK_POLICY, Object
from gpuproof.kube.run import LAUNCH_LABEL, RUN_LABEL, Run
from gpuproof.notebooks.platforms import base_url
from gpuproof.payload.jupyter import TOKEN_CONFIG
from gpuproof.payload.protocol import PayloadError
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.manifests import mount
from gpuproof.pods.members import Member
from gpuproof.workloads.bundle import Payload

CONFIG_FOLDER = "/etc/gpuproof-jupyter"
MOST_ASKED = 3  # for each image, in case one node's exec is broken


def close_to_other_pods(run: Run, namespaces: set[str], tag: str) -> None:
    """Both ways, since another policy, or a network plugin that ignores them, makes a NetworkPolicy useless."""
    name, labels = f"{run.prefix}-{tag}", {LAUNCH_LABEL: tag}
    # Probes and exec do not pass through a NetworkPolicy.
    policy = {"podSelector": {"matchLabels": {RUN_LABEL: run.id, **labels}}, "policyTypes": ["Ingress"]}
    for namespace in namespaces:
        run.create(NETWORK_POLICY, name, namespace, labels, spec=policy)
        run.create(CONFIG_MAP, name, namespace, labels, data={"jupyter_server_config.py": TOKEN_CONFIG})


def with_token(spec: Object, launch: str) -> Object:
    mount(spec, CONFIG_FOLDER, {"name": "jupyter-config", "configMap": {"name": launch}})
    spec["containers"][0]["env"].append({"name": "JUPYTER_CONFIG_PATH", "value": CONFIG_FOLDER})
    return spec


def require_token(cohort: Cohort) -> None:
    """Remove the notebooks at once, unless each image is seen to demand its token."""
    if cohort.site.notebooks.trust_network_policy:
        return
    for image in dict.fromkeys(member.image for member in cohort.members):
        ready = [member for member in cohort.members if member.image == image and member.is_ready]
        cohort.keep &= bool(ready)
        if ready and (doubt := _why_not_closed(cohort, ready)):
            cohort.keep = False
            cohort.remove()
            raise NotVerified(
                f"the notebooks were removed, since other pods might reach them: in {image}, {doubt}; "
                "if NetworkPolicies are enforced and no other admits traffic, set notebooks.trust_network_policy"
            )


def _why_not_closed(cohort: Cohort, members: list[Member]) -> str | None:
    doubt = None
    for member in members[:: -(-len(members) // MOST_ASKED)]:
        question = {"base_url": base_url(member), "code": None, "timeout": cohort.site.timeouts.request}
        try:
            answer = cohort.commands.run(member, Payload("jupyter", question))
        except PayloadError as error:
            doubt = f"Jupyter could not be asked whether it demands a token ({error})"
        else:
            return None if answer["demands_token"] else "Jupyter ignores the token that it was given"
    return doubt
