"""Which of a rule's selectors must have a series about a pod, for the rule to fire for that pod.

Whatever is in doubt counts as covering the pod, and the check then waits for the alert itself.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from promql_parser import (
    BinaryExpr,
    Call,
    Expr,
    LabelModifierType,
    MatrixSelector,
    StringLiteral,
    VectorMatchCardinality,
    VectorSelector,
)

from gpuproof.monitoring.promql import Rule, Selector, is_parsable, nodes_of, parse, recordings, selector_of
from gpuproof.monitoring.spelling import NAMESPACE_LABELS, POD_LABELS

POD, NAMESPACE = "pod", "namespace"
# The labels on which we can follow a join, in lower case, and what each tells about a pod.
FACTS = dict.fromkeys(map(str, POD_LABELS), POD) | dict.fromkeys(NAMESPACE_LABELS.values(), NAMESPACE)
FACTS |= {label: label for label in ("uuid", "gpu_i_id", "gpu", "hostname")}
Facts = frozenset[str]


class Term(NamedTuple):
    """A selector, and the facts of a pod that one of its series must have. Under `unless`, none may have them."""

    selector: Selector
    facts: Facts
    is_exemption: bool = False
    is_joined_on_target: bool = False  # on `pod` or `namespace` which may be the exporter's


def terms_against(queries: Iterable[str], rules: list[Rule], keeps_out: Callable[[Term], bool]) -> list[Term]:
    """The terms for which none of the queries can return the pod. Empty if one of them may."""
    walks = (
        _Walk(rules, keeps_out, frozenset(_rewritten(query, rules))).query(query, frozenset([POD])) for query in queries
    )
    return list(dict.fromkeys(_either(walks)))


@dataclass(frozen=True)
class _Walk:
    """Goes down a query with the facts that the part above needs."""

    rules: list[Rule]
    keeps_out: Callable[[Term], bool]
    rewritten: Facts
    is_joined_on_target: bool = False

    def query(self, text: str, facts: Facts) -> list[Term]:
        return self._node(parse(text), facts) if is_parsable(text) else []

    def _node(self, node: Expr, facts: Facts) -> list[Term]:
        node = _unwrapped(node)
        if isinstance(node, BinaryExpr):
            return self._join(node, facts)
        if not isinstance(node, VectorSelector):
            return []
        selector = selector_of(node)
        used, rest = recordings(selector.name, self.rules)
        if used:
            return _either(replace(self, rules=rest).query(rule["query"], facts) for rule in used)
        # Another exporter's series may begin only once a pod has idled for a while.
        is_known = ":" not in selector.name and (is_dcgm(selector) or selector.name.startswith("kube_"))
        term = Term(selector, facts, is_joined_on_target=self.is_joined_on_target and not is_dcgm(selector))
        return [term] if facts and is_known and self.keeps_out(term) else []

    def _join(self, node: BinaryExpr, facts: Facts) -> list[Term]:
        operator, modifier = str(node.op), node.modifier
        if operator == "or":
            return _either(self._node(side, facts) for side in (node.lhs, node.rhs))
        matching, shared = modifier.matching if modifier else None, facts
        if matching:
            named = _facts(matching.labels)
            shared = named - self.rewritten if matching.type == LabelModifierType.Include else facts - named
        if operator == "unless":
            return self._node(node.lhs, facts) + self._exemption(_unwrapped(node.rhs), shared)
        is_reversed = modifier is not None and modifier.card == VectorMatchCardinality.OneToMany
        main, other = (node.rhs, node.lhs) if is_reversed else (node.lhs, node.rhs)
        borrowed = _facts(modifier.group_labels or []) if modifier else frozenset()
        is_on_target = self.is_joined_on_target or bool(matching and {POD, NAMESPACE} & set(matching.labels))
        joined = replace(self, is_joined_on_target=is_on_target)
        return self._node(main, shared if borrowed & facts else facts) + joined._node(other, shared)

    def _exemption(self, node: Expr, facts: Facts) -> list[Term]:
        if not isinstance(node, VectorSelector) or POD not in facts:
            return []
        term = Term(selector_of(node), frozenset([POD]), is_exemption=True)
        # Other metrics have a series for each state, or change as the pod grows older.
        is_fixed = term.selector.name in ("kube_pod_labels", "kube_pod_annotations", "kube_pod_owner", "kube_pod_info")
        return [term] if is_fixed and self.keeps_out(term) else []


def is_dcgm(selector: Selector) -> bool:
    return selector.name.lower().startswith("dcgm_")


def _either(alternatives: Iterable[list[Term]]) -> list[Term]:
    found: list[Term] = []
    for terms in alternatives:
        if not terms:
            return []
        found += terms
    return found


def _facts(labels: Iterable[str]) -> Facts:
    return frozenset(FACTS[label.lower()] for label in labels if label.lower() in FACTS)


def _unwrapped(node: Expr) -> Expr:
    """Without the brackets, windows, aggregations and functions that return nothing for nothing."""
    while True:
        if isinstance(node, MatrixSelector):
            return node.vector_selector
        if (
            isinstance(node, Call)
            and node.args
            and node.func.name not in ("absent", "absent_over_time", "scalar", "vector")
        ):
            node = node.args[-1 if node.func.name.startswith(("quantile", "histogram")) else 0]
        elif inner := getattr(node, "expr", None):
            node = inner
        else:
            return node


def _rewritten(query: str, rules: list[Rule]) -> Iterator[str]:
    """Facts whose labels get new values. To copy a pod's name or namespace into another label changes nothing."""
    for node in nodes_of(parse(query)) if is_parsable(query) else []:
        if isinstance(node, VectorSelector):
            used, rest = recordings(selector_of(node).name, rules)
            for rule in used:
                yield from _facts(rule.get("labels") or {})
                yield from _rewritten(rule["query"], rest)
        elif isinstance(node, Call) and node.func.name in ("label_replace", "label_join"):
            target, *rest_of_it = (each.val if isinstance(each, StringLiteral) else "" for each in node.args[1:])
            if node.func.name == "label_join":
                sources = rest_of_it[1:]
            else:
                value, source, pattern = rest_of_it
                sources = [source] if value in ("$1", "${1}") and pattern.strip("^$") in ("(.*)", "(.+)") else []
            is_copy = len(sources) == 1 and _facts(sources) == _facts([target])
            yield from () if is_copy else _facts([target])
