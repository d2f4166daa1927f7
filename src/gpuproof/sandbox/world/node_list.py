"""Reads the output of `kubectl get nodes -o yaml` or `-o json`, and keeps only what a copy of those nodes needs.

Addresses, kubelet endpoints and annotations have no field here, so nothing can lead the sandbox to a real node.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from kubernetes.utils import parse_quantity
from pydantic import AfterValidator, AliasPath, BaseModel, Field, ValidationError, field_validator, model_validator
from pydantic_core import PydanticUseDefault

from gpuproof.sandbox.errors import SandboxError

LARGEST_MIB, MOST_NODES = 32, 500
EXPECTED = "give the output of kubectl get nodes -o yaml, or -o json"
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

    @field_validator("labels", "taints", "is_cordoned", "allocatable", "conditions", mode="before")
    @classmethod
    def _may_be_left_empty(cls, value: object) -> object:
        if value == "":
            raise PydanticUseDefault
        return value

    @model_validator(mode="after")
    def _has_whole_devices(self) -> "ListedNode":
        for name, amount in (*self.capacity.items(), *self.allocatable.items()):
            if "/" in name and parse_quantity(amount) % 1:
                raise ValueError(f"{name} must be a whole number, not {amount}")
        return self


class _Loader(yaml.composer.Composer, yaml.CBaseLoader):
    """libyaml's parser for speed, under Python's composer, since libyaml's own crashes on deep nesting.

    JSON is YAML too. Scalars stay text, so that an unquoted label means what was typed.
    """

    def __init__(self, content: bytes) -> None:
        yaml.CBaseLoader.__init__(self, content)
        yaml.composer.Composer.__init__(self)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, value in node.value:
            if key.value in seen or key.value == "<<":  # either would lose nodes or labels without a word
                problem = f"the key {key.value[:60]!r} is given twice; put a line with --- between documents"
                problem = problem if key.value in seen else "merging with << is not supported"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
            if value.id == "scalar" and not value.style and value.value in ("null", "~"):
                del mapping[key.value]
        return mapping


def read_nodes(path: Path) -> list[ListedNode]:
    """From a List, a NodeList, one Node, or several documents of these."""
    try:
        with path.open("rb") as file:
            content = file.read((LARGEST_MIB << 20) + 1)
        if len(content) > LARGEST_MIB << 20:
            raise ValueError(f"a list of nodes may be at most {LARGEST_MIB} MiB; choose some with kubectl's -l")
        items = _items(list(yaml.load_all(content, _Loader)))
        nodes = [_node(item, number) for number, item in enumerate(items, 1)]
        if not nodes:
            raise ValueError(f"it holds no node; {EXPECTED}")
        if twice := [name for name, count in Counter(node.name for node in nodes).items() if count > 1]:
            raise ValueError(f"the node {twice[0]} is listed twice")
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SandboxError(f"{path}{line}: cannot read this as YAML or JSON: {error.problem}") from None
    except yaml.YAMLError:
        raise SandboxError(f"{path}: this is not UTF-8 text; {EXPECTED}") from None
    except RecursionError:
        raise SandboxError(f"{path}: this is nested too deeply; {EXPECTED}") from None
    except OSError as error:
        raise SandboxError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise SandboxError(f"{path}: {error}") from None
    return nodes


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
