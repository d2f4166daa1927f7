"""Where an Alertmanager's configuration can send an alert whose labels are only partly known."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

Route = dict[str, Any]
MATCHER = re.compile(r'\s*"?([^\s"=!~]+)"?\s*(=~|!~|!=|=)\s*(.*?)\s*', re.DOTALL)


class Match(NamedTuple):
    """A route at which an alert may end."""

    route: Route
    receiver: str
    is_certain: bool


def integrations(configuration: dict[str, Any]) -> dict[str, list[str]]:
    """For each receiver, such as `email` or `slack`. One with none notifies nobody."""
    return {
        receiver["name"]: [
            key.removesuffix("_configs") for key in receiver if key.endswith("_configs") and receiver[key]
        ]
        for receiver in configuration.get("receivers") or []
    }


def possible_receivers(route: Route, known: dict[str, str]) -> set[str]:
    return {match.receiver for match in possible_routes(route, known)}


def possible_routes(route: Route, known: dict[str, str], absent: str | None = None, inherited: str = "") -> list[Match]:
    """A route that tests any other label may or may not match, so both ways count, unless `absent` gives its value."""
    receiver, found = route.get("receiver") or inherited, list[Match]()
    surely_taken = may_have_stopped = False
    for child in route.get("routes") or []:
        outcomes = [matches(known.get(name, absent), operator, value) for name, operator, value in _matchers(child)]
        if False in outcomes:
            continue
        is_certain = all(outcomes) and not may_have_stopped
        below = possible_routes(child, known, absent, receiver)
        found += [match._replace(is_certain=match.is_certain and is_certain) for match in below]
        surely_taken |= all(outcomes)
        if not child.get("continue"):
            if all(outcomes):
                break
            may_have_stopped = True
    return found if surely_taken else [*found, Match(route, receiver, is_certain=not found)]


def _matchers(route: Route) -> Iterator[tuple[str, str, str]]:
    yield from ((name, "=", str(value)) for name, value in (route.get("match") or {}).items())
    yield from ((name, "=~", str(value)) for name, value in (route.get("match_re") or {}).items())
    for text in route.get("matchers") or []:
        parts = MATCHER.fullmatch(text)
        name, operator, value = parts.groups() if parts else ("", "", "")
        with suppress(ValueError):
            value = json.loads(value) if value.startswith('"') else value
        yield name, operator, value


def matches(label: str | None, operator: str, value: str) -> bool | None:
    if label is None or not operator:
        return None
    try:
        equal = bool(re.fullmatch(value, label)) if "~" in operator else label == value
    except re.error:  # Go's syntax is not quite Python's
        return None
    return equal != operator.startswith("!")
