"""Reads a YAML file that people edit into a validated model, with errors that name the file, line and key."""

import difflib
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from gpuproof.core.outcome import InputError

LARGEST_FILE, LONGEST_KEY, MOST_VALUES, DEEPEST = 1 << 20, 1024, 50_000, 20
TOO_MUCH = f"more than {MOST_VALUES} values or {DEEPEST} levels, counting all that its aliases repeat"
NOT_TEXT = "this is not UTF-8 text; save the file as UTF-8"
Model = TypeVar("Model", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Scalars stay text until the model says what they are, so `no`, `010` and `1.10` mean what was typed."""

    yaml_constructors = {"tag:yaml.org,2002:null": yaml.SafeLoader.construct_yaml_null}  # noqa: RUF012
    _values = _merged = 0

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._variables = set[yaml.Node]()  # under `env`, where http_proxy and HTTP_PROXY are two names

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        text = node.value if isinstance(node, yaml.ScalarNode) else ""
        self._values += 1 + len(text) // 1000  # or aliases could repeat one long text for free
        above = self.recursive_objects
        _require(self._values <= MOST_VALUES and len(above) <= DEEPEST and node not in above, node, TOO_MUCH)
        self.constructed_objects.pop(node, None)  # each alias is counted, and is a copy that --set can change alone
        value = super().construct_object(node, deep)
        return value.strip() if isinstance(value, str) else value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        pairs = self._pairs(node, str if node in self._variables else normal_key)
        node.value = list(pairs.values())
        if "env" in pairs:
            self._variables.add(pairs["env"][1])
        return {key.value: self.construct_object(value) for key, value in node.value}

    def _pairs(self, node: yaml.Node, name_of: Callable[[str], str]) -> dict[str, Any]:
        """PyYAML's own merging has no limit, and would take `Ready-P90` and `ready_p90` for two keys."""
        merged, own = dict[str, Any](), dict[str, Any]()
        for key, value in node.value:
            _require(key.id == "scalar" and len(key.value) <= LONGEST_KEY, key, "a key must be short, plain text")
            if key.tag.endswith(":merge"):
                for source in reversed(value.value) if value.id == "sequence" else [value]:
                    _require(source.id == "mapping", key, "<< takes a mapping, or a list of mappings")
                    self._merged += len(source.value) or 1
                    _require(self._merged <= MOST_VALUES, key, TOO_MUCH)
                    merged |= self._pairs(source, name_of)
            else:
                _require(name_of(key.value) not in own, key, f"the key {key.value!r} is given twice")
                own[name_of(key.value)] = key, value
        return merged | own


def _require(holds: bool, node: yaml.Node, problem: str) -> None:
    if not holds:
        raise yaml.constructor.ConstructorError(problem=problem, problem_mark=node.start_mark)


class Document:
    """A file's data, and the line or the --set that each value came from."""

    def __init__(self, path: Path, what: str, text: str | None = None) -> None:
        self.path, self._overrides = path, list[tuple[list[str], str]]()
        try:
            with path.open("rb") if text is None else io.StringIO(text) as file:
                content = file.read(LARGEST_FILE + 1)
        except OSError as error:
            raise InputError(f"{path}: cannot read the {what}: {error.strerror}") from None
        if len(content) > LARGEST_FILE:
            raise InputError(f"{path}: a {what} may be at most 1 MiB")
        self._root, self.data = self._parse(content)
        if not isinstance(self.data, dict):
            raise InputError(f"{path}: a {what} must hold 'key: value' lines, but this one has none")

    def override(self, assignment: str) -> None:
        origin, (key, equals, text) = f"--set {assignment}", assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{origin}: expected KEY=VALUE, such as scale.notebooks=50")
        holder, names = self.data, key.strip().split(".")
        for depth, name in enumerate(names, 1):
            if depth == 1 or normal_key(names[depth - 2]) != "env":
                name = next((known for known in holder if normal_key(known) == normal_key(name)), name)
            if depth == len(names) or holder.get(name) is None:
                holder[name] = self._parse(text, origin)[1] if depth == len(names) else {}
                self._overrides.insert(0, (list(map(normal_key, names[:depth])), origin))
            elif not isinstance(holder[name], dict):
                raise InputError(f"{origin}: {name} has no keys under it; give its whole value")
            holder = holder[name]

    def validate(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.data, context={"folder": self.path.absolute().parent})
        except ValidationError as error:
            raise InputError("\n".join(self._explain(model, item) for item in error.errors()[:20])) from None

    def _parse(self, source: Any, origin: str = "") -> tuple[Any, Any]:
        try:
            loader = _Loader(source)
            loader.buffer = loader.buffer.replace("\xa0", " ")  # text pasted from a web page has no-break spaces
            return (root := loader.get_single_node()), root and loader.construct_object(root)
        except yaml.MarkedYAMLError as error:
            line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
            problem = ", ".join(filter(None, [error.context, error.problem]))
            problem += " (indent with spaces, not tabs)" * ("'\\t'" in problem)
            problem = "not valid YAML: " * (not isinstance(error, yaml.constructor.ConstructorError)) + problem
        except RecursionError:
            line, problem = "", TOO_MUCH
        except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two, from an escape like \U99999999
            line, problem = "", f"not valid YAML: {str(error).splitlines()[0]}"
            if isinstance(error, yaml.reader.ReaderError) and error.encoding != "unicode":
                line, problem = f":{len(source[: error.position + 1].splitlines())}", NOT_TEXT
        raise InputError(f"{origin or f'{self.path}{line}'}: {problem}")

    def _origin(self, names: list[str]) -> str:
        """The last --set that reached this value, or else its line, or that of the nearest key above it."""
        start = node = self._root
        for name in names:
            items = {str(index): (item, item) for index, item in enumerate(node.value) if node.id == "sequence"}
            keys = {normal_key(pair[0].value): pair for pair in node.value if node.id == "mapping"}
            start, node = (items | keys).get(name, (start, yaml.ScalarNode("", "")))
        overrides = (origin for reached, origin in self._overrides if names[: len(reached)] == reached)
        return next(overrides, f"{self.path}:{start.start_mark.line + 1}")

    def _explain(self, model: type[BaseModel], error: Any) -> str:
        place = [part for part in error["loc"] if part != "[key]"]
        where = self._origin([normal_key(str(part)) for part in place])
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


def _nearest(model: type[BaseModel], place: list[str | int]) -> str:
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
    if isinstance(annotation, type(BaseModel)):
        for name, field in annotation.model_fields.items():
            yield (*prefix, name)
            yield from _all_keys(field.annotation, (*prefix, name))
    for argument in get_args(annotation):
        yield from _all_keys(argument, prefix)


def first_complaint(error: ValidationError) -> str:
    """For the files that gpuproof wrote itself, where one fault is enough to show the damage."""
    first = error.errors()[0]
    key = ".".join(map(str, first["loc"]))
    return f"{key}: {first['msg']}" if key else first["msg"]
