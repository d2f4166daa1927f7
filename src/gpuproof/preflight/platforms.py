"""What `doctor` foresees of the notebook platform and its URLs, and what `init` drafts for them."""

from collections.abc import Iterator

from gpuproof.core.outcome import CheckFailed, NotVerified, Problem
from gpuproof.core.web import Web
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import VIRTUAL_SERVICE, Object
from gpuproof.kube.openshift_ai import find_applications_namespace, openshift_ai_release
from gpuproof.notebooks import urls
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.notebooks.platforms.jupyterhub import JupyterHub
from gpuproof.notebooks.platforms.kubeflow import Kubeflow
from gpuproof.notebooks.platforms.openshift_ai import OpenShiftAi2, OpenShiftAi3
from gpuproof.preflight.hub import draft_hub, examine_hub
from gpuproof.preflight.lines import Line
from gpuproof.site import Site

FIRST_TO_TAKE_SERVICE_ACCOUNTS = (3, 4)


def examine_release(platform: NotebookPlatform) -> Iterator[Line]:
    yield from (Line("ok", remark) for remark in platform.foresee())
    if isinstance(platform, JupyterHub):
        yield from examine_hub(platform)


def examine_urls(client: Client, platform: NotebookPlatform) -> Iterator[Line]:
    """The gateway is asked for a notebook that does not exist, which shows whom it lets past its login."""
    site, address = platform.site, platform.shared_address()
    if isinstance(platform, JupyterHub):
        yield Line("ok", f"URLs at {address} would be tried without a login, and with the hub's token")
        return
    if not (address or platform.refuses_in_the_pod):
        yield Line("ok", "no URL would be tried; set notebooks.url if notebooks are published")
        return
    token = urls.find_token(client, platform)
    if token and platform.refuses_in_the_pod:
        raise NotVerified(urls.WANTS_A_BROWSER.format(key=token.key))
    if not address:
        trust = "" if site.notebooks.ca_file else "; if its certificate is from a private CA, set notebooks.ca_file"
        yield Line("ok", f"each notebook's own URL would be tried without a login{trust}")
        return
    web, url = Web(site.notebooks.ca_file, site.timeouts.request), f"{address}/notebook/{site.namespace}/gp-absent"
    anonymous = web.get(url + urls.PRIVATE_PATH)
    if not anonymous.status:
        raise CheckFailed(Problem("route-broken", f"{address} does not answer from here", words=str(anonymous)))
    if anonymous.status in (200, *urls.REFUSALS) and not platform.refuses_in_the_pod:
        if not token:
            raise NotVerified(f"at {address}, {urls.NEEDS_A_TOKEN}")
        reply = web.get(url + urls.PRIVATE_PATH, authorization=token.authorization)
        if reply.status == anonymous.status and reply.status in urls.TO_THE_LOGIN:
            finding = urls.judge_refusal(address, reply, token, platform)
            raise CheckFailed(Problem(finding.cause, f"notebooks would {finding.summary}", words=finding.words))
    yield Line("ok", f"URLs at {address} would be tried without a login{f', and with {token.key}' if token else ''}")


def draft_platform(client: Client, site: Site, notebooks: Object) -> Iterator[str]:
    """Add to the drafted `notebooks` section, and yield what its reader should check."""
    yield from draft_hub(client, notebooks)
    if notebooks["platform"] == Kubeflow.name and client.serves(VIRTUAL_SERVICE):
        yield (
            "if Istio publishes the notebooks, runs are incomplete until you set notebooks.url and "
            "notebooks.student_token_file, and use the namespace of a Kubeflow Profile"
        )
    if notebooks["platform"] not in (OpenShiftAi2.name, OpenShiftAi3.name):
        return
    default = site.notebooks.applications_namespace
    if (namespace := find_applications_namespace(client, default)) != default:
        notebooks["applications_namespace"] = namespace
    if notebooks["platform"] != OpenShiftAi3.name:
        return
    token, release = urls.own_token(client), openshift_ai_release(client)
    is_too_old = release is not None and release < FIRST_TO_TAKE_SERVICE_ACCOUNTS
    # An address from the cluster's ConfigMap is not known to be the platform's, and so gets no token.
    if token and not notebooks.get("url") and not (token.is_service_account and is_too_old):
        notebooks["cluster_token"] = True
    else:
        yield "only a user's token proves the notebooks' URLs; set notebooks.student_token_file, or runs are incomplete"
