"""Reads the output of `kubectl get nodes -o yaml` or `-o json`, and keeps only what a copy of those nodes needs.

Addresses, kubelet endpoints and annotations have no field here, so nothing can lead the sandbox to a real node.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from kubernetes.utils import parse_quantity
from pydantic import AfterValidator, AliasPath, BaseModel, Field, ValidationError, model_validator

from gpuproof.sandbox.errors import SandboxError

LARGEST_MIB, MOST_VALUES, DEEPEST, MOST_NODES = 32, 1_000_000, 40, 500
EXPECTED = "give the output of kubectl get nodes -o yaml, or -o json"
LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORD = r"[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?"
_DOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"


def _matching(pattern: str, what: str) -> AfterValidator:
    expression = re.compile(pattern)

    def check(text: str) -> str:
        if len(text) > 317 or not expression.fullmatch(text):
            raise ValueError(f"{text[:60]!r} is not {what}")
        return text

    return AfterValidator(check)


Key = Annotated[str, _matching(f"({_DOMAIN}/)?{_WORD}", "a key that Kubernetes allows")]
Value = Annotated[str, _matching(f"({_WORD})?", "a value that Kubernetes allows")]
Quantity = Annotated[str, _matching(r"[0-9]{1,19}(\.[0-9]{1,9})?([mkMGTP]|[KMGTP]i|e[0-9])?", "a quantity")]
Amounts = Annotated[dict[Key, Quantity], Field(max_length=200)]


class Taint(BaseModel):
    """One of a node's taints."""

    key: Key
    value: Value = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class Condition(BaseModel):
    """Its message is left behind, since it may name an address."""

    type: str
    status: Annotated[str, AfterValidator(str.capitalize)]


class ListedNode(BaseModel):
    """The parts of a real node that are copied."""

    name: Annotated[str, _matching(_DOMAIN, "a node's name")] = Field(validation_alias=AliasPath("metadata", "name"))
    labels: dict[Key, Value] = Field({}, validation_alias=AliasPath("metadata", "labels"), max_length=1000)
    taints: list[Taint] = Field([], validation_alias=AliasPath("spec", "taints"), max_length=100)
    is_cordoned: bool = Field(False, validation_alias=AliasPath("spec", "unschedulable"))
    capacity: Amounts = Field(validation_alias=AliasPath("status", "capacity"))
    allocatable: Amounts = Field({}, validation_alias=AliasPath("status", "allocatable"))
    conditions: list[Condition] = Field([], validation_alias=AliasPath("status", "conditions"), max_length=100)

    @model_validator(mode="after")
    def _has_whole_devices(self) -> "ListedNode":
        for name, amount in (*self.capacity.items(), *self.allocatable.items()):
            if "/" in name and parse_quantity(amount) % 1:
                raise ValueError(f"{name} must be a whole number, not {amount}")
        return self


def read_nodes(path: Path) -> list[ListedNode]:
    """From a List, a NodeList, one Node, or several documents of these."""
    try:
        items = list(_items(_documents(_text(path))))
        nodes = [_node(item, number) for number, item in enumerate(items, 1)]
        if not nodes:
            raise ValueError(f"it holds no node; {EXPECTED}")
        if twice := [name for name, count in Counter(node.name for node in nodes).items() if count > 1]:
            raise ValueError(f"the node {twice[0]} is listed twice")
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or "it is not text"
        raise SandboxError(f"{path}{f':{mark.line + 1}' if mark else ''}: not YAML or JSON: {problem}") from None
    except OSError as error:
        raise SandboxError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise SandboxError(f"{path}: this is not UTF-8 or UTF-16 text; {EXPECTED}") from None
    except ValueError as error:
        raise SandboxError(f"{path}: {error}") from None
    return nodes


def _text(path: Path) -> str:
    if not path.is_file():
        raise ValueError("this is not a plain file")
    with path.open("rb") as file:
        content = file.read((LARGEST_MIB << 20) + 1)
    if len(content) > LARGEST_MIB << 20:
        raise ValueError(f"a list of nodes may be at most {LARGEST_MIB} MiB; choose some with kubectl's -l")
    return content.decode(json.detect_encoding(content))


def _documents(text: str) -> list[Any]:
    """PyYAML's loaders have no limits, and the fast ones crash on deep nesting, so this builds from its events.

    JSON is YAML too. Scalars stay text, so that an unquoted label means what was typed, and nulls are left out.
    """
    if text.lstrip().startswith("{"):  # JSON documents follow each other with no marker
        text = re.sub(r"^\}\s*\{", "}\n---\n{", text, flags=re.MULTILINE)
    documents: list[Any] = []
    open_: list[tuple[list[Any], str | None]] = [(documents, None)]
    anchors: dict[str | None, Any] = {}
    for count, event in enumerate(yaml.parse(text, LOADER)):
        if count > MOST_VALUES or len(open_) > DEEPEST:
            raise ValueError(f"a list of nodes may have at most {MOST_VALUES} values, in {DEEPEST} levels")
        if isinstance(event, yaml.ScalarEvent):
            value: Any = None if not event.style and event.value in ("", "null", "~") else event.value
            anchors[event.anchor] = value
        elif isinstance(event, yaml.CollectionStartEvent):
            open_.append(([], event.anchor))
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            parts, anchor = open_.pop()
            value = anchors[anchor] = _mapping(parts) if isinstance(event, yaml.MappingEndEvent) else parts
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError(f"the alias *{event.anchor} has no anchor before it")
            value = anchors[event.anchor]
        else:
            continue
        open_[-1][0].append(value)
    return documents


def _mapping(parts: list[Any]) -> dict[str, Any]:
    keys = parts[::2]
    if not all(isinstance(key, str) for key in keys) or "<<" in keys:
        raise ValueError(f"each key must be plain text; {EXPECTED}")
    if len(set(keys)) < len(keys):
        twice = Counter(keys).most_common(1)[0][0]
        raise ValueError(f"the key {twice[:60]!r} is given twice; put a line with --- between documents")
    return {key: value for key, value in zip(keys, parts[1::2], strict=True) if value is not None}


def _items(documents: list[Any]) -> Iterator[Any]:
    count = 0
    for document in filter(None, documents):
        listed = document.get("items", [document]) if isinstance(document, dict) else document
        if not isinstance(listed, list):
            raise ValueError(f"this is no list of nodes; {EXPECTED}")
        if (count := count + len(listed)) > MOST_NODES:
            raise ValueError(f"the sandbox copies at most {MOST_NODES} nodes; choose some with kubectl's -l")
        yield from listed


def _node(item: Any, number: int) -> ListedNode:
    if not isinstance(item, dict) or item.get("kind", "Node") != "Node" or "metadata" not in item:
        kind = item.get("kind") if isinstance(item, dict) else None
        found = f"a {kind[:40]!r}, not a Node" if isinstance(kind, str) and kind != "Node" else "not a Node"
        raise ValueError(f"item {number} is {found}; {EXPECTED}")
    try:
        return ListedNode.model_validate(item)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        key = ".".join(repr(part).strip("'")[:80] for part in first["loc"] if part != "[key]")
        raise ValueError(f"node {number}: {key}{key and ': '}{first['msg'].removeprefix('Value error, ')}") from None
