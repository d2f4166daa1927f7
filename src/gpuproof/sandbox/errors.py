"""The sandbox's one error. This module must import without the sandbox extra."""


class SandboxError(Exception):
    """The sandbox cannot start; the message says why."""
