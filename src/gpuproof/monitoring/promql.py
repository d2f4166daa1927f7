"""As much PromQL as it takes to tell how far a rule looks back and what it reads, and to shorten it."""

import math
import re
from collections.abc import Collection, Iterator
from typing import Any

UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "y": 31536000}
SPAN = r"(?:\d+(?:ms|[smhdwy]))+"
STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"""
TOKEN = re.compile(
    rf"""{STRING}|\#[^\n]*
    |\[\s*(?P<range>{SPAN})\s*(?::\s*(?P<step>{SPAN})?\s*)?\]
    |\boffset\s+(?P<offset>{SPAN})
    |(?P<name>[A-Za-z_:][\w:]*)(?:\s*\{{(?:{STRING}|[^}}])*\}})?
    |(?P<nameless>\{{(?:{STRING}|[^}}])*\}})
    |(?P<bracket>[()])""",
    re.VERBOSE,
)
OPERATORS = ("and", "or", "unless")  # before braces, these look like a metric's name
LABEL_LIST = re.compile(rf"({STRING})|\b(?:by|without|on|ignoring|group_left|group_right)\s*\([^()]*\)")
# Matched against an operand of `and`, once its label matchers are gone.
EARLIER = rf"(?i:dcgm_)\w+\s+offset\s+{SPAN}"
WAS_THERE = re.compile(rf"\s*(?:on\s*\((?P<on>[^()]*)\))?[\s(]*{EARLIER}(?:\s+or\s+{EARLIER})*[\s)]*")
Rule = dict[str, Any]


def seconds_in(span: str) -> float:
    return sum(int(count) * UNITS[unit] for count, unit in re.findall(r"(\d+)(ms|[a-z])", span))


def look_back(query: str, rules: list[Rule]) -> float:
    """The age of the oldest sample that can count. Windows add up where they nest, recording rules included."""
    deepest, latest = [0.0], 0.0
    for token in TOKEN.finditer(query):
        if span := token["range"] or token["offset"]:
            latest += seconds_in(span)
        elif token["name"] or token["nameless"]:
            used, rest = _recordings(token["name"], rules)
            latest = max((look_back(rule["query"], rest) + float(rule["interval"]) for rule in used), default=0)
        elif token["bracket"] == "(":
            deepest.append(latest := 0.0)
        elif token["bracket"] and len(deepest) > 1:
            latest = deepest.pop()
        deepest[-1] = max(deepest[-1], latest)
    return max(deepest)


def least_age(query: str, pod_labels: Collection[str]) -> float:
    """How long a pod's GPU series must exist before the query can return it. Only `and SERIES offset` proves any."""
    ages = [0.0]
    for operator, operand in _operands(TOKEN.sub(_without_matchers, query)):
        if operator == "or":
            ages.append(0.0)
        elif operator == "and" and (earlier := WAS_THERE.fullmatch(operand)):
            is_same_pod = earlier["on"] is None or any(each.strip() in pod_labels for each in earlier["on"].split(","))
            if is_same_pod:
                ages[-1] = max(ages[-1], min(map(seconds_in, re.findall(rf"offset\s+({SPAN})", operand))))
    return min(ages)


def selectors_read(query: str, rules: list[Rule]) -> Iterator[str]:
    """Every selector, recording rules included. The names of functions come too, and those of labels do not."""
    for token in _through_recordings(query, rules):
        if token["name"] in OPERATORS:
            yield token[0].removeprefix(token["name"]).strip()
        elif token["name"] or token["nameless"]:
            yield token[0]


def gpu_selectors(query: str, rules: list[Rule]) -> list[str] | None:
    """Those of dcgm-exporter's series, recording rules included. None if it may read the GPUs in some other way."""
    found: list[str] = []
    for token in _through_recordings(query, rules):
        name = token["name"] or ""
        if token["nameless"] or ":" in name or (name in OPERATORS and token[0] != name):
            return None
        if name.lower().startswith("dcgm_"):
            found.append(token[0])
    return list(dict.fromkeys(found)) or None


def reads_recordings(query: str, rules: list[Rule]) -> bool:
    return any(_recordings(token["name"], rules)[0] for token in TOKEN.finditer(query))


def scaled(query: str, factor: float) -> str:
    """Every window, step and offset times the factor, and at least a second."""

    def shorten(token: re.Match[str]) -> str:
        if not (token["range"] or token["offset"]):
            return token[0]
        return re.sub(SPAN, lambda span: f"{math.ceil(seconds_in(span[0]) * factor)}s", token[0])

    return TOKEN.sub(shorten, query)


def _without_matchers(token: re.Match[str]) -> str:
    return token["name"] or (token[0] if token["range"] or token["offset"] or token["bracket"] else " ")


def _operands(query: str) -> Iterator[tuple[str, str]]:
    """What the outermost set operators join, each with the operator before it."""
    depth, start, operator = 0, 0, ""
    for mark in re.finditer(rf"[()]|(?<![\w:])(?i:{'|'.join(OPERATORS)})(?![\w:])", query):
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if not depth and mark[0].isalpha():
            yield operator, query[start : mark.start()]
            start, operator = mark.end(), mark[0].lower()
    yield operator, query[start:]


def _recordings(name: str | None, rules: list[Rule]) -> tuple[list[Rule], list[Rule]]:
    """The rules that record this name, and the others; a rule may refer to itself."""
    used = [rule for rule in rules if rule["type"] == "recording" and rule["name"] == name]
    return used, [rule for rule in rules if rule not in used] if used else rules


def _through_recordings(query: str, rules: list[Rule]) -> Iterator[re.Match[str]]:
    for token in TOKEN.finditer(LABEL_LIST.sub(lambda found: found[1] or " ", query)):
        used, rest = _recordings(token["name"], rules)
        if not used:
            yield token
        for rule in used:
            yield from _through_recordings(rule["query"], rest)
