"""What checks measure, as it is stored in results.json. A new kind is a subclass of `Record` in a module here."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Annotated, Any, Union

from pydantic import ConfigDict, Discriminator, Tag

from gpuproof.core.records.base import Record

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

KINDS = {model.model_fields["kind"].default: model for model in Record.__subclasses__()}


class OtherRecord(Record):
    """A kind that this release does not know. It is kept as it is."""

    model_config = ConfigDict(extra="allow")
    kind: str


def _kind_of(record: Any) -> str:
    kind = record.get("kind") if isinstance(record, dict) else getattr(record, "kind", None)
    return kind if isinstance(kind, str) and kind in KINDS else "other"


if TYPE_CHECKING:
    AnyRecord = Record
else:
    _TAGGED = tuple(Annotated[model, Tag(kind)] for kind, model in (KINDS | {"other": OtherRecord}).items())
    AnyRecord = Annotated[Union[_TAGGED], Discriminator(_kind_of)]  # noqa: UP007
