"""The ways in which a check can end other than by passing."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field

from gpuproof.core.causes import find_cause


@dataclass
class Problem:
    """One cause, however many pods or devices share it."""

    cause: str
    summary: str
    advice: str | None = None  # unset: the registry's
    words: str = ""  # the cluster's own
    nodes: list[str] = field(default_factory=list)
    subjects: list[str] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)  # the UUIDs of the cards and slices concerned
    details: dict[str, str] = field(default_factory=dict)  # by label: figures, and what a vendor's ticket needs

    def __post_init__(self) -> None:
        if self.advice is None:
            self.advice = find_cause(self.cause).next

    def __str__(self) -> str:
        rows = [
            ("nodes", some(self.nodes)),
            ("affects", some(self.subjects)),
            *self.details.items(),
            ("cluster", self.words),
            ("next", self.advice),
        ]
        lines = [f"  {label}: {text}".replace("\n", "\n    ") for label, text in rows if text]
        first, *more = self.summary.split("\n")  # an assert's explanation has several lines
        return "\n".join([f"{first} [{self.cause}]", *(f"  {line}" for line in more), *lines])


class CheckFailed(AssertionError):
    """The cluster did the wrong thing."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = list(problems)


class NotVerified(Exception):
    """The check applies, but could not be measured."""


class RulesUnknown(NotVerified):
    """The cluster's alert rules cannot be read."""


class NotApplicable(Exception):
    """The cluster has no such thing, and the site does not expect it."""


class InputError(Exception):
    """A file or argument is wrong. The message names it and says why."""


def fail_on(problems: Iterable[Problem]) -> None:
    __tracebackhide__ = True
    if found := list(problems):
        raise CheckFailed(*found)


# The plugin sets this for each check. It takes note of the problems, and tells whether waivers cover them all.
ARE_WAIVED = ContextVar[Callable[[list[Problem]], bool]]("are_waived", default=lambda problems: False)


def fail_unless_waived(problems: Iterable[Problem]) -> None:
    """For what a finished measurement found. Any other waived problem leaves its check not verified."""
    __tracebackhide__ = True
    if (found := list(problems)) and not ARE_WAIVED.get()(found):
        raise CheckFailed(*found)


def some(names: Iterable[str], most: int = 8) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
