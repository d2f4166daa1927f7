"""The site file's JSON Schema. It describes the YAML that people type, which differs from the values that we hold."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from gpuproof.site.launching import Claim
from gpuproof.site.model import Site
from gpuproof.site.values import SPAN, Section, parse_duration, show_duration

DURATION = {"type": ["string", "integer"], "pattern": f"^(0|({SPAN})+)$", "minimum": 0, "maximum": 0}


class AsTyped(GenerateJsonSchema):
    """Tells pydantic how durations, text, claims and empty keys are written."""

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number"]}  # `cpu: 2` and `580.10` are read as text

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        found = DURATION if _is_duration(schema) else super().generate_inner(schema)
        return dict(DURATION) if found.get("pattern") == DURATION["pattern"] else found  # without bounds in seconds

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        inner, default = self.generate_inner(schema["schema"]), schema.get("default")
        options = [each for each in inner.get("anyOf", [inner]) if each != {"type": "null"}]
        if isinstance(default, Claim):  # a bare resource name
            options.append({"type": "string"})
        typed: JsonSchemaValue = {"anyOf": [*options, {"type": "null"}]}  # an empty key takes its default
        if isinstance(default, str | int | float):
            typed["default"] = show_duration(float(default)) if options == [DURATION] else default
        return typed

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().model_schema(schema)
        for key, meaning in meanings_of(schema["cls"]).items():
            found["properties"][key]["description"] = meaning
        return found

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@cache
def meanings_of(model: type[Section]) -> dict[str, str]:
    """The docstring under each key. pydantic can read these too, but would do so at the start of every command."""
    meanings = {}
    for section in (each for each in reversed(model.__mro__) if issubclass(each, Section)):
        for pair in pairwise(ast.parse(inspect.getsource(section)).body[0].body):  # type: ignore[attr-defined]
            match pair:
                case ast.AnnAssign(target=ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                    meanings[key] = inspect.cleandoc(text)
    return {key: meanings[key] for key in model.model_fields if key in meanings}


def _is_duration(schema: Any) -> bool:
    return schema["type"] == "function-before" and schema["function"]["function"] is parse_duration


def site_schema() -> dict[str, Any]:
    return {"$schema": AsTyped.schema_dialect} | Site.model_json_schema(schema_generator=AsTyped)
