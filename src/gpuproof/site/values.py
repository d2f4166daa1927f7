"""The kinds of value that a site file holds."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from gpuproof.documents import normal_key

SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
SCALES: dict[str, Decimal | int] = {"": 1, "m": Decimal("0.001"), "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
SCALES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "P": 10**15, "Pi": 2**50, "E": 10**18, "Ei": 2**60}
_SPAN = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d) ?")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, data: Any) -> Any:
        """A known key that is left empty takes its default."""
        if not isinstance(data, dict):
            return data
        tidy = {normal_key(key): value for key, value in data.items()}
        return {key: value for key, value in tidy.items() if value is not None or key not in cls.model_fields}


def parse_duration(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if text != "0" and (not text or _SPAN.sub("", text)):
        raise ValueError("expected a duration with its unit, such as 90s, 5m or 1h30m")
    return float(sum(float(number) * SECONDS[unit] for number, unit in _SPAN.findall(text)))


def show_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    return "".join(f"{count}{unit}" for count, unit in zip((*divmod(minutes, 60), rest), "hms", strict=True) if count)


def parse_quantity(text: str) -> Decimal:
    found = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\d{1,2})?)([A-Za-z]*)", str(text))
    if not found or found[2] not in SCALES:
        raise ValueError("expected a Kubernetes quantity, such as 500m, 2 or 8Gi")
    return Decimal(found[1]) * SCALES[found[2]]


def _quantity(text: str) -> str:
    parse_quantity(text)
    return text


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "")) / path.expanduser()


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {expected}")
        return text

    return AfterValidator(check)


AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Duration = Annotated[float, BeforeValidator(parse_duration), Field(ge=0)]
Timeout = Annotated[Duration, Field(gt=0)]
Count = Annotated[int, Field(ge=1, le=10_000)]
Quantity = Annotated[str, AfterValidator(_quantity)]
FilePath = Annotated[Path, AfterValidator(_beside_the_file)]
ExistingFile = Annotated[FilePath, AfterValidator(_existing)]
Namespace = Annotated[str, _matching(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "lower-case letters, digits and dashes")]
Name = Annotated[str, _matching(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?", "lower-case letters, digits, dots and dashes")]
LabelValue = Annotated[str, _matching(r"[A-Za-z0-9][-.\w]*", "letters, digits, dots and dashes, with no spaces")]
ResourceName = Annotated[str, AnyCase, _matching(r"[-.a-z0-9]+(/[-.\w]+)?", "a name such as nvidia.com/gpu")]
Url = Annotated[str, _matching(r"https?://[^\s@/?#]+(/[^\s?#]*)?", "an http(s):// address without a user or query")]
