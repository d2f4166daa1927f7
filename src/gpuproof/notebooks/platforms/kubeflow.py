"""Upstream Kubeflow. Its images start Jupyter with no token, and leave the login to the site's gateway."""

import re
from typing import ClassVar, Self

from gpuproof.core.outcome import NotVerified, some
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import (
    AUTHORIZATION_POLICY,
    CONFIG_MAP,
    NETWORK_POLICY,
    NOTEBOOK,
    VIRTUAL_SERVICE,
    Object,
    name_of,
)
from gpuproof.kube.quotas import Footprint
from gpuproof.kube.run import RUN_LABEL
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.notebooks.resources import (
    MADE_FOR_EACH,
    POLICIES,
    NotebookResources,
    has_open_data_hub,
    require_notebooks,
)
from gpuproof.payload.jupyter import TOKEN_CONFIG
from gpuproof.payload.protocol import PayloadError
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.manifests import mount
from gpuproof.pods.members import Member
from gpuproof.site import Site
from gpuproof.workloads.bundle import Payload

IMAGE = "docker.io/kubeflownotebookswg/jupyter-pytorch-cuda:v1.9.2"
CONFIG_FOLDER = "/etc/gpuproof-jupyter"
MOST_ASKED = 3  # for each image, in case one node's exec is broken
# These serve from /, and have no /api for the probe.
WITHOUT_JUPYTER = re.compile(r"(^|/)(code-?server|rstudio)(?![^/]*jupyter)[^/]*$")
OWNER_POLICY = "ns-owner-access-istio"  # which Kubeflow puts into each Profile's namespace
PUBLISHED_BY_ISTIO = "Istio publishes the notebooks at an address that we cannot read; set notebooks.url"


class Kubeflow(NotebookResources):
    """Without `notebooks.url` no gateway guards the notebooks, so we keep other pods out of them ourselves."""

    name: ClassVar[str] = "kubeflow"
    home = "/home/jovyan"

    @classmethod
    def is_installed(cls, client: Client) -> bool:
        return client.serves(NOTEBOOK) and not has_open_data_hub(client)

    @classmethod
    def open(cls, client: Client, site: Site) -> Self:
        require_notebooks(client)
        if has_open_data_hub(client):
            raise NotVerified(
                "this is OpenShift AI, which would publish a Kubeflow notebook with no login; "
                "correct notebooks.platform"
            )
        images = list(dict.fromkeys(site.notebooks.images or [IMAGE]))
        if unfit := list(filter(WITHOUT_JUPYTER.search, images)):
            raise NotVerified(
                f"on Kubeflow only Jupyter images can be tested; remove {some(unfit)} from notebooks.images"
            )
        if site.notebooks.url and client.serves(VIRTUAL_SERVICE):
            _require_profiles(client, site)
        return cls(client, site, images)

    def shared_address(self) -> str | None:
        if not self.site.notebooks.url and self.client.serves(VIRTUAL_SERVICE):
            raise NotVerified(f"unless Kubeflow runs with USE_ISTIO=false, {PUBLISHED_BY_ISTIO}")
        return super().shared_address()

    def pod_spec(self, member: Member, launch: str) -> Object:
        spec = super().pod_spec(member, launch)
        if not self.site.notebooks.url:
            mount(spec, CONFIG_FOLDER, {"name": "jupyter-config", "configMap": {"name": launch}})
            spec["containers"][0]["env"].append({"name": "JUPYTER_CONFIG_PATH", "value": CONFIG_FOLDER})
        return spec

    def footprint(self) -> Footprint:
        return Footprint(MADE_FOR_EACH, {} if self.site.notebooks.url else {"configmaps": 1, POLICIES: 1})

    def create(self, cohort: Cohort) -> None:
        super().create(cohort)
        if not (self.site.notebooks.url or self.site.notebooks.trust_network_policy):
            self._require_token(cohort)

    def _published_hosts(self, members: list[Member]) -> None:
        ours = {f"notebook-{member.namespace}-{member.name}" for member in members}
        for namespace in {member.namespace for member in members}:
            if ours & set(map(name_of, self.client.items(VIRTUAL_SERVICE, namespace, metadata_only=True))):
                raise NotVerified(PUBLISHED_BY_ISTIO)

    def _prepare(self, cohort: Cohort) -> None:
        """A token as well, since another policy, or a network plugin that ignores them, undoes a NetworkPolicy."""
        super()._prepare(cohort)
        if self.site.notebooks.url:
            return
        run, name, labels = cohort.run, cohort.id.name, cohort.id.labels
        # Probes and exec do not pass through a NetworkPolicy.
        policy = {"podSelector": {"matchLabels": {RUN_LABEL: run.id, **labels}}, "policyTypes": ["Ingress"]}
        for namespace in {member.namespace for member in cohort.members}:
            run.create(NETWORK_POLICY, name, namespace, labels, spec=policy)
            run.create(CONFIG_MAP, name, namespace, labels, data={"jupyter_server_config.py": TOKEN_CONFIG})

    def _require_token(self, cohort: Cohort) -> None:
        """Remove the notebooks at once, unless each image is seen to demand its token."""
        for image in dict.fromkeys(member.image for member in cohort.members):
            ready = [member for member in cohort.members if member.image == image and member.is_ready]
            cohort.keep &= bool(ready)
            if ready and (doubt := self._why_not_closed(cohort, ready)):
                cohort.keep = False
                cohort.remove()
                raise NotVerified(
                    f"the notebooks were removed, since other pods might reach them: in {image}, {doubt}; "
                    "if NetworkPolicies are enforced and no other admits traffic, set notebooks.trust_network_policy"
                )

    def _why_not_closed(self, cohort: Cohort, members: list[Member]) -> str | None:
        doubt = None
        for member in members[:: -(-len(members) // MOST_ASKED)]:
            question = {"base_url": self.base_path(member), "code": None, "timeout": self.site.timeouts.request}
            try:
                answer = cohort.commands.run(member, Payload("jupyter", question))
            except PayloadError as error:
                doubt = f"Jupyter could not be asked whether it demands a token ({error})"
            else:
                return None if answer["demands_token"] else "Jupyter ignores the token that it was given"
        return doubt


PLATFORMS: list[type[NotebookPlatform]] = [Kubeflow]


def _require_profiles(client: Client, site: Site) -> None:
    """Istio's gateway lets any user who has logged in reach any notebook. Only a Profile's policy keeps them out."""
    advice = "set notebooks.namespaces to namespaces of Kubeflow Profiles"
    if site.notebooks.namespace_per_student:
        raise NotVerified(f"under Istio, any user could open the notebooks of namespace_per_student; instead, {advice}")
    for namespace in site.notebooks.namespaces or [site.namespace]:
        if OWNER_POLICY not in map(name_of, client.items(AUTHORIZATION_POLICY, namespace, metadata_only=True)):
            raise NotVerified(
                f"any user could open notebooks in {namespace}, which has no AuthorizationPolicy {OWNER_POLICY}; "
                f"{advice}"
            )
