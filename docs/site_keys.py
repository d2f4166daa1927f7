"""Rewrites the table of keys in site-file.md from the settings model: python docs/site_keys.py"""

import json
import typing
from pathlib import Path

from pydantic import BaseModel

from gpuproof.site import Site
from gpuproof.site.audit import Detection
from gpuproof.site.monitoring import Endpoint
from gpuproof.site.values import parse_duration, show_duration

PAGE = Path(__file__).with_name("site-file.md")
HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"


def rows(model, prefix=""):
    if model is Endpoint and prefix != "monitoring.prometheus.":
        return
    shares_keys = issubclass(model, Detection) and prefix != "audit.idle_gpu."
    for name, field in model.model_fields.items():
        if shares_keys and name in Detection.model_fields and name != "least_hours":
            continue
        kinds = (field.annotation, *typing.get_args(field.annotation))
        nested = next((kind for kind in kinds if isinstance(kind, type(BaseModel))), None)
        step = {list: "[].", dict: ".PHASE."}.get(typing.get_origin(field.annotation), ".")
        choices = typing.get_args(field.annotation) if typing.get_origin(field.annotation) is typing.Literal else ()
        meaning = field.description + (f" One of {', '.join(f'`{each}`' for each in choices)}." if choices else "")
        yield f"| `{prefix}{name}` | {'' if nested else default(field)} | {meaning} |\n"
        if nested:
            yield from rows(nested, prefix + name + step)


def default(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value in (None, [], {}):
        return ""
    if any(getattr(each, "func", None) is parse_duration for each in field.metadata):
        return f"`{show_duration(value)}`"
    return f"`{json.dumps(value, default=str).replace(chr(34), '')}`"


def page():
    return PAGE.read_text().partition(HEADER)[0] + HEADER + "".join(rows(Site))


if __name__ == "__main__":
    PAGE.write_text(page())
