"""What can go wrong between us and the API server."""


class KubeError(Exception):
    """Any failure in talking to the API server."""


class Unreachable(KubeError):
    """No answer, or a refused credential."""


class CredentialRefused(Unreachable):
    """The API server does not accept our token or certificate."""


class ApiError(KubeError):
    """The API server answered with an error status."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


class Forbidden(ApiError):
    """RBAC said no. Quota and admission refusals are 403s too, but they are the cluster's behaviour, not our lack."""


class NotFromKubernetes(ApiError):
    """An answer that is not in the API server's format, and so probably a proxy's."""


class NotFound(ApiError):
    """The object, or its kind, does not exist."""


class ExecError(KubeError):
    """A command in a pod gave no exit status."""


class ExecTimedOut(ExecError):
    """A command in a pod did not finish in time."""


class ExecCutOff(ExecError):
    """The connection to a command failed, which can happen anywhere between the runner and the pod."""
