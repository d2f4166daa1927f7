"""Tells how far a rule looks back and what it reads, and shortens it."""

import math
import re
from collections.abc import Collection, Iterator
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import promql_parser
from promql_parser import BinaryExpr, Expr, LabelModifierType, MatchOp, ParenExpr, VectorSelector

from gpuproof.core.outcome import NotVerified
from gpuproof.monitoring.prometheus import quoted
from gpuproof.monitoring.routing import matches

MOST_OPERATIONS = 150  # the parser's time grows with the cube of their nesting, and in the end it crashes
OPERATION = r"[-+*/%^([<>]|[=!]=|\b(?i:and|or|unless|atan2)\b"
STRING_OR_COMMENT = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`|#[^\n]*"""
SPAN = r"(?:\d+(?:ms|[smhdwy]))+"
MATCH_SIGNS = ((MatchOp.Equal, "="), (MatchOp.NotEqual, "!="), (MatchOp.Re, "=~"), (MatchOp.NotRe, "!~"))
Rule = dict[str, Any]


class UnparsableRule(NotVerified):
    """A query that is not plain PromQL, such as MetricsQL or one with a function of Thanos."""


class Matcher(NamedTuple):
    """One condition on a label."""

    label: str
    sign: str
    value: str

    def holds(self, found: str) -> bool:
        """Also if it is a pattern that Python cannot read."""
        return matches(found, self.sign, self.value) is not False


class Selector(NamedTuple):
    """Series that a query reads. The name is empty where it is a pattern, or where the query cannot be parsed."""

    name: str
    text: str
    matchers: tuple[Matcher, ...] = ()


def seconds_in(span: str) -> float:
    return promql_parser.parse_duration(span).total_seconds() if span else 0


def look_back(query: str, rules: list[Rule]) -> float:
    """The age of the oldest sample that can count. Windows add up where they nest, recording rules included."""
    oldest = [0.0]  # for each node on the way down, the oldest among its children so far

    def leave(node: Expr) -> None:
        age = oldest.pop() + sum(max(seconds, 0) for seconds in _durations(node, "range", "offset"))
        if isinstance(node, VectorSelector):
            used, rest = recordings(selector_of(node).name, rules)
            age += max((look_back(rule["query"], rest) + float(rule["interval"]) for rule in used), default=0)
        oldest[-1] = max(oldest[-1], age)

    promql_parser.walk(parse(query), lambda _: oldest.append(0), leave)
    return oldest[0]


def least_age(query: str, pod_labels: Collection[str]) -> float:
    """How long a pod's GPU series must exist before the query can return it. Only `and SERIES offset` proves any."""
    return _least_age(parse(query), pod_labels) if is_parsable(query) else 0


def selectors_read(query: str, rules: list[Rule]) -> Iterator[Selector]:
    """Every selector, recording rules included. A query that cannot be parsed comes whole, as a nameless one."""
    for selector in _selectors(query):
        if not recordings(selector.name, rules)[0]:
            yield selector
        for name in _possible_names(selector):
            used, rest = recordings(name, rules)
            for rule in used:
                yield from selectors_read(rule["query"], rest)


def reads_recordings(query: str, rules: list[Rule]) -> bool:
    return any(recordings(name, rules)[0] for selector in _selectors(query) for name in _possible_names(selector))


def scaled(query: str, factor: float) -> str:
    """Every window, step and offset times the factor, and at least a second."""

    def shorten(found: re.Match[str]) -> str:
        return found[1] or re.sub(SPAN, lambda span: f"{math.ceil(seconds_in(span[0]) * factor)}s", found[0])

    def lengths(text: str) -> list[float]:
        nodes = nodes_of(parse(text))
        return [abs(seconds) for node in nodes for seconds in _durations(node, "range", "step", "offset")]

    wanted = [math.ceil(seconds * factor) for seconds in lengths(query)]
    # The text is edited, since the parser prints strings without their escapes, and `[1h:]` as `[1h]`.
    copy = re.sub(rf"({STRING_OR_COMMENT})|\[[\w\s:]*\]|\b(?i:offset)\s+-?{SPAN}", shorten, query)
    if lengths(copy) != wanted:
        raise NotVerified(f"quick mode can shorten only durations that have a unit, such as 5m: {_excerpt(query)}")
    return copy


@lru_cache(maxsize=4096)
def parse(query: str) -> Expr:
    try:
        if len(re.findall(OPERATION, re.sub(STRING_OR_COMMENT, " ", query))) > MOST_OPERATIONS:
            raise ValueError(f"it has more than {MOST_OPERATIONS} operators and brackets")
        root = promql_parser.parse(query)
        for node in nodes_of(root):
            _durations(node, "range", "step", "offset")  # one that is too long for Python overflows only when read
        return root
    except (ValueError, OverflowError) as error:
        raise UnparsableRule(
            f"gpuproof cannot tell how long a rule needs to fire, because it cannot parse `{_excerpt(query)}` "
            f"({_excerpt(str(error))}); write the rule in plain PromQL"
        ) from None


def is_parsable(query: str) -> bool:
    try:
        parse(query)
    except UnparsableRule:
        return False
    return True


def _excerpt(text: str) -> str:
    return " ".join(text.split())[:160]


def nodes_of(root: Expr) -> list[Expr]:
    found: list[Expr] = []
    promql_parser.walk(root, found.append)
    return found


def _durations(node: Expr, *fields: str) -> list[float]:
    values = (getattr(node, field, None) for field in fields)
    return [value.total_seconds() for value in values if isinstance(value, timedelta)]


def _selectors(query: str) -> list[Selector]:
    if not is_parsable(query):
        return [Selector("", query)]
    return [selector_of(node) for node in nodes_of(parse(query)) if isinstance(node, VectorSelector)]


def selector_of(node: VectorSelector) -> Selector:
    def sign_of(matcher: promql_parser.Matcher) -> str:
        return next(sign for operator, sign in MATCH_SIGNS if operator == matcher.op)

    def written(matcher: promql_parser.Matcher) -> str:
        label = matcher.name if re.fullmatch(r"[A-Za-z_]\w*", matcher.name, re.ASCII) else quoted(matcher.name)
        return label + sign_of(matcher) + quoted(matcher.value)

    matchers = node.matchers.matchers
    named = (each.value for each in matchers if each.name == "__name__" and each.op == MatchOp.Equal)
    labels = " or ".join(",".join(map(written, group)) for group in node.matchers.or_matchers or [matchers])
    text = (node.name or "") + (f"{{{labels}}}" if labels else "")
    conditions = tuple(Matcher(each.name, sign_of(each), each.value) for each in matchers if each.name != "__name__")
    return Selector(node.name or next(named, ""), text, conditions)


def _possible_names(selector: Selector) -> list[str]:
    return [selector.name] if selector.name else list(dict.fromkeys(re.findall(r"[\w:]+", selector.text)))


def recordings(name: str, rules: list[Rule]) -> tuple[list[Rule], list[Rule]]:
    """The rules that record this name, and the others; a rule may refer to itself."""
    used = [rule for rule in rules if rule["type"] == "recording" and rule["name"] == name]
    return used, [rule for rule in rules if rule not in used] if used else rules


def _least_age(node: Expr, pod_labels: Collection[str]) -> float:
    if isinstance(node, ParenExpr):
        return _least_age(node.expr, pod_labels)
    if not isinstance(node, BinaryExpr) or (operator := str(node.op)) not in ("and", "or", "unless"):
        return 0
    age = _least_age(node.lhs, pod_labels)
    if operator == "or":
        return min(age, _least_age(node.rhs, pod_labels))
    on = node.modifier.matching if node.modifier else None
    is_same_pod = not on or (on.type == LabelModifierType.Include and any(each in pod_labels for each in on.labels))
    return max(age, _least_offset(node.rhs)) if operator == "and" and is_same_pod else age


def _least_offset(node: Expr) -> float:
    """Of GPU series that are joined by `or`. Anything else proves no age."""
    if isinstance(node, ParenExpr):
        return _least_offset(node.expr)
    if isinstance(node, BinaryExpr) and str(node.op) == "or":
        return min(_least_offset(node.lhs), _least_offset(node.rhs))
    if isinstance(node, VectorSelector) and (node.name or "").lower().startswith("dcgm_") and not node.at:
        return sum(_durations(node, "offset"))
    return 0
