"""What can go wrong between us and the API server."""


class KubeError(Exception):
    pass


class Unreachable(KubeError):
    """No answer, or a refused credential."""


class CredentialRefused(Unreachable):
    pass


class ApiError(KubeError):
    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


class Forbidden(ApiError):
    """RBAC said no. Quota and admission refusals are 403s too, but they are the cluster's behaviour, not our lack."""


class NotFromKubernetes(ApiError):
    """An answer that is not in the API server's format, and so probably a proxy's."""


class NotFound(ApiError):
    pass


class ExecError(KubeError):
    """A command in a pod gave no exit status."""


class ExecCutOff(ExecError):
    """Its connection failed, which can be anywhere between the runner and the pod."""
