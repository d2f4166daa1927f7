"""Where an Alertmanager's configuration can send an alert whose labels are only partly known."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

Route = dict[str, Any]
MATCHER = re.compile(r'\s*"?([^\s"=!~]+)"?\s*(=~|!~|!=|=)\s*(.*?)\s*', re.DOTALL)


def integrations(configuration: dict[str, Any]) -> dict[str, list[str]]:
    """For each receiver, such as `email` or `slack`. One with none notifies nobody."""
    return {
        receiver["name"]: [
            key.removesuffix("_configs") for key in receiver if key.endswith("_configs") and receiver[key]
        ]
        for receiver in configuration.get("receivers") or []
    }


def possible_receivers(route: Route, known: dict[str, str], inherited: str = "") -> set[str]:
    """A route that tests any other label may or may not match, so both ways count."""
    receiver, found, surely_taken = route.get("receiver") or inherited, set(), False
    for child in route.get("routes") or []:
        outcomes = [_matches(*matcher, known) for matcher in _matchers(child)]
        if False not in outcomes:
            found |= possible_receivers(child, known, receiver)
        if all(outcomes):
            surely_taken = True
            if not child.get("continue"):
                break
    return found if surely_taken else found | {receiver}


def _matchers(route: Route) -> Iterator[tuple[str, str, str]]:
    yield from ((name, "=", str(value)) for name, value in (route.get("match") or {}).items())
    yield from ((name, "=~", str(value)) for name, value in (route.get("match_re") or {}).items())
    for text in route.get("matchers") or []:
        parts = MATCHER.fullmatch(text)
        name, operator, value = parts.groups() if parts else ("", "=", "")
        with suppress(ValueError):
            value = json.loads(value) if value.startswith('"') else value
        yield name, operator, value


def _matches(name: str, operator: str, value: str, known: dict[str, str]) -> bool | None:
    if name not in known:
        return None
    try:
        equal = bool(re.fullmatch(value, known[name])) if "~" in operator else known[name] == value
    except re.error:  # Go's syntax is not quite Python's
        return None
    return equal != operator.startswith("!")
