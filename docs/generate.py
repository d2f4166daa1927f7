"""Rewrites the parts of the docs that are made from the code: python docs/generate.py"""

import json
import typing
from itertools import groupby
from pathlib import Path

from pydantic import BaseModel

from gpuproof.core.causes import all_causes
from gpuproof.report.results import results_schema
from gpuproof.site import Site
from gpuproof.site.audit import Detection
from gpuproof.site.monitoring import Endpoint
from gpuproof.site.schema import meanings_of, site_schema
from gpuproof.site.values import parse_duration, show_duration

DOCS = Path(__file__).parent
KEYS = "| Key | Default | Meaning |\n|---|---|---|\n"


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
        meaning = meanings_of(model)[name]
        meaning += f" One of {', '.join(f'`{each}`' for each in choices)}." if choices else ""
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


def cause_tables():
    for section, causes in groupby(all_causes().values(), lambda cause: cause.section):
        yield f"\n## {section}\n\n| Cause | What happened | What to try |\n|---|---|---|\n"
        yield from (f"| `{each.name}` | {each.means} | {each.next[0].upper()}{each.next[1:]}. |\n" for each in causes)


def generated():
    """Each file's text. What stands above a page's tables is kept."""
    site_page, causes_page = DOCS / "site-file.md", DOCS / "causes.md"
    return {
        site_page: site_page.read_text().partition(KEYS)[0] + KEYS + "".join(rows(Site)),
        causes_page: causes_page.read_text().partition("\n## ")[0] + "".join(cause_tables()),
        DOCS / "schemas/site.json": json.dumps(site_schema(), indent=2) + "\n",
        DOCS / "schemas/results.json": json.dumps(results_schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for file, text in generated().items():
        file.write_text(text)
