"""Makes a namespace. OpenShift applies its project template, with a site's quotas, only to a ProjectRequest."""

from contextlib import suppress

from gpuproof.core.outcome import NotVerified
from gpuproof.kube.client import Client
from gpuproof.kube.errors import ApiError, Forbidden
from gpuproof.kube.kinds import NAMESPACE, PROJECT_REQUEST, Object
from gpuproof.kube.permissions import FOR_A_NAMESPACE_EACH


def require_rights(client: Client) -> None:
    """Asked beforehand, since a project that we could not label would be one that no clean-up removes."""
    needs = [need for need in FOR_A_NAMESPACE_EACH if client.serves(need.kind)]
    unused = ("create", NAMESPACE) if client.serves(PROJECT_REQUEST) else ("patch", NAMESPACE)
    lacking = [
        f"{verb} {need.resource}"
        for need in needs
        for verb in need.verbs
        if (verb, need.kind) != unused and not client.may(verb, need.kind)
    ]
    if lacking:
        raise NotVerified(
            f"no permission: notebooks.namespace_per_student needs to {', '.join(lacking)}; "
            "apply examples/rbac-namespace-per-student.yaml, or use notebooks.namespaces"
        )


def create_namespace(client: Client, name: str, labels: dict[str, str]) -> None:
    try:
        if client.serves(PROJECT_REQUEST):
            _request_project(client, name)
            _label(client, name, labels)
        else:
            client.create(NAMESPACE, NAMESPACE.new({"name": name, "labels": labels}))
    except ApiError as error:
        if isinstance(error, Forbidden) or error.status not in (400, 403, 422):
            raise
        raise NotVerified(
            f"the cluster refuses us a namespace for each student ({error}); use notebooks.namespaces"
        ) from None


def _request_project(client: Client, name: str) -> None:
    request = PROJECT_REQUEST.new({"name": name}, description="Made by gpuproof for one launch, and removed after it.")
    try:
        client.call("POST", PROJECT_REQUEST.path(), request)
    except ApiError as error:
        if error.reason != "AlreadyExists":  # the name is this launch's own, so the reply to a request was lost
            raise


def _label(client: Client, name: str, labels: dict[str, str]) -> None:
    """A ProjectRequest carries no labels over."""
    changes: Object = {"metadata": {"labels": labels}}
    try:
        client.patch(NAMESPACE, None, name, changes)
    except ApiError:
        with suppress(ApiError):
            if namespace := client.get(NAMESPACE, None, name):
                client.delete(NAMESPACE, namespace)
        raise
