"""Reads a YAML file that people edit into a validated model, with errors that name the file, line and key."""

import difflib
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from gpuproof.outcome import InputError

LARGEST_FILE = 1 << 20
MOST_VALUES = 50_000
DEEPEST = 20
Place = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)


class Document:
    """Scalars stay text until the model says what they are, so `no`, `010` and `1.10` mean what was typed."""

    def __init__(self, path: Path, what: str, text: str | None = None) -> None:
        self.path, self._what = path, what
        self._origins: dict[Place, str] = {}
        self.data = self._parse(self._read() if text is None else text, (), "")
        if not isinstance(self.data, dict):
            raise InputError(f"{path}: a {what} must hold 'key: value' lines, but this one has none")

    def override(self, assignment: str) -> None:
        origin = f"--set {assignment}"
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{origin}: expected KEY=VALUE, such as scale.notebooks=50")
        place: Place = ()
        holder = self.data
        *parents, last = key.strip().split(".")
        for name in parents:
            name = _spelled_as_in(holder, name)
            place += (name,)
            if holder.get(name) is None:
                holder[name], self._origins[place] = {}, origin
            holder = holder[name]
            if not isinstance(holder, dict):
                raise InputError(f"{origin}: {name} has no keys under it; give its whole value")
        last = _spelled_as_in(holder, last)
        holder[last] = self._parse(text, (*place, last), origin)
        self._origins[(*place, last)] = origin

    def validate(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.data, context={"folder": self.path.absolute().parent})
        except ValidationError as error:
            raise InputError("\n".join(self._explain(model, item) for item in error.errors()[:20])) from None

    def _read(self) -> str:
        try:
            with self.path.open("rb") as file:
                content = file.read(LARGEST_FILE + 1)
            if len(content) > LARGEST_FILE:
                raise InputError(f"{self.path}: a {self._what} may be at most 1 MiB")
            return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        except OSError as error:
            raise InputError(f"{self.path}: cannot read the {self._what}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = content[: error.start].count(b"\n") + 1
            raise InputError(f"{self.path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None

    def _parse(self, text: str, place: Place, origin: str) -> Any:
        try:
            # Text pasted from a web page has no-break spaces.
            root = yaml.compose(text.replace("\xa0", " "), yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            where = origin or f"{self.path}:{error.problem_mark.line + 1 if error.problem_mark else 1}"
            hint = " (indent with spaces, not tabs)" if "'\\t'" in str(error.problem) else ""
            raise InputError(
                f"{where}: not valid YAML: {', '.join(filter(None, [error.context, error.problem]))}{hint}"
            ) from None
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{origin or self.path}: not valid YAML: {str(error).splitlines()[0]}") from None
        return None if root is None else self._convert(root, place, origin)

    def _convert(self, node: yaml.Node, place: Place, origin: str, line: int | None = None) -> Any:
        self._origins[place] = origin or f"{self.path}:{(node.start_mark.line if line is None else line) + 1}"
        if len(self._origins) > MOST_VALUES or len(place) > DEEPEST:
            raise InputError(f"{self.path}: more than {MOST_VALUES} values, or more than {DEEPEST} levels")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value.strip()
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*place, index), origin) for index, item in enumerate(node.value)]
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            where = origin or f"{self.path}:{key.start_mark.line + 1}"
            if key.tag.endswith(":merge") and isinstance(value, yaml.MappingNode):
                merged |= self._convert(value, place, origin, line)
                continue
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{where}: a key must be plain text")
            if _spelled_as_in(mapping, key.value) in mapping:
                raise InputError(f"{where}: the key {key.value!r} is given twice")
            mapping[key.value] = self._convert(value, (*place, key.value), origin, key.start_mark.line)
        return merged | mapping

    def _explain(self, model: type[BaseModel], error: Any) -> str:
        place = tuple(part for part in error["loc"] if part != "[key]")
        origins = {tuple(normal_key(str(part)) for part in known): text for known, text in self._origins.items()}
        parents = (tuple(normal_key(str(part)) for part in place[:length]) for length in range(len(place), -1, -1))
        where = next(origins[parent] for parent in parents if parent in origins)
        key = ".".join(map(str, place))
        if error["type"] == "extra_forbidden":
            return f"{where}: unknown key {key!r}; the nearest valid key is {_nearest(model, place)!r}"
        if error["type"] == "missing":
            return f"{where}: the key {key!r} is required"
        message = "expected keys under it" if error["type"] == "model_type" else error["msg"]
        given = f" (got {error['input'][:80]!r})" if isinstance(error["input"], str) else ""
        return f"{where}: {key}{key and ': '}{message.removeprefix('Value error, ')}{given}"


def normal_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _spelled_as_in(mapping: dict[str, Any], key: str) -> str:
    return next((known for known in mapping if normal_key(known) == normal_key(key)), key)


def _nearest(model: type[BaseModel], place: Place) -> str:
    """Prefer a key of the same section; otherwise the key may be right but in the wrong section."""
    *section, typed = (part for part in place if isinstance(part, str))
    keys = list(_all_keys(model))
    siblings = {key[-1]: key for key in keys if list(key[:-1]) == section}
    elsewhere = {key[-1]: key for key in reversed(keys)}
    for candidates, cutoff in ((siblings, 0.7), (elsewhere, 0.8), (siblings or elsewhere, 0)):
        if close := difflib.get_close_matches(typed, candidates, 1, cutoff):
            break
    return ".".join(candidates[close[0]])


def _all_keys(annotation: Any, prefix: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if (
        isinstance(annotation, type)
        and not isinstance(annotation, types.GenericAlias)
        and issubclass(annotation, BaseModel)
    ):
        for name, field in annotation.model_fields.items():
            yield (*prefix, name)
            yield from _all_keys(field.annotation, (*prefix, name))
    for argument in typing.get_args(annotation):
        yield from _all_keys(argument, prefix)


def first_complaint(error: ValidationError) -> str:
    """For the files that gpuproof wrote itself, where one fault is enough to show the damage."""
    first = error.errors()[0]
    key = ".".join(map(str, first["loc"]))
    return f"{key}: {first['msg']}" if key else first["msg"]
