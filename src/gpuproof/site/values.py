"""The kinds of value that a site file holds."""

import os
import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from gpuproof.core.documents import normal_key

SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
SCALES: dict[str, Decimal | int] = {"": 1, "m": Decimal("0.001"), "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
SCALES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "P": 10**15, "Pi": 2**50, "E": 10**18, "Ei": 2**60}
SCALES |= {"u": Decimal("1e-6"), "n": Decimal("1e-9")}
MOST_DAYS = 3650  # several of these together still fit Kubernetes' 32-bit counts of seconds
SPAN = r"(\d+(?:\.\d+)?|\.\d+) ?(ms|s|m|h|d) ?"
_QUANTITY = r"\+?((?:\d{1,30}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?)([A-Za-z]*)"


class Section(BaseModel):
    """A group of keys in a YAML file. It refuses unknown keys, and cannot be changed."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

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
    if text != "0" and not re.fullmatch(f"(?:{SPAN})+", text):
        raise ValueError("expected a duration with its unit, such as 90s, 5m or 1h30m")
    seconds = float(sum(float(number) * SECONDS[unit] for number, unit in re.findall(SPAN, text)))
    if seconds > MOST_DAYS * SECONDS["d"]:
        raise ValueError(f"a duration may be at most {MOST_DAYS}d")
    return seconds


def show_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    return "".join(f"{count}{unit}" for count, unit in zip((*divmod(minutes, 60), rest), "hms", strict=True) if count)


def parse_quantity(text: str) -> Decimal:
    """The `kubernetes` package has one, but it is slow to import and accepts NaN, `8K` and `8 Gi`."""
    found = re.fullmatch(_QUANTITY, str(text), re.ASCII)
    if not found or found[2] not in SCALES:
        raise ValueError("expected a Kubernetes quantity, such as 500m, 2 or 8Gi")
    return Decimal(found[1]) * SCALES[found[2]]


def _quantity(text: str) -> str:
    if parse_quantity(text) >= 8 * SCALES["Ei"]:
        raise ValueError("a Kubernetes quantity must be below 8Ei")
    return text


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    if "\0" in str(path):
        raise ValueError("a path cannot hold the NUL character")
    try:
        path = Path((info.context or {}).get("folder", "")) / path.expanduser()
    except RuntimeError:
        raise ValueError(f"the home folder of {path.parts[0]} is unknown") from None
    if len(os.fsencode(path)) >= 4096 or any(len(os.fsencode(part)) > 255 for part in path.parts):
        raise ValueError("this is too long for a path")
    return path


def _existing(path: Path) -> Path:
    try:
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
    except OSError as error:
        raise ValueError(f"cannot reach {path}: {error.strerror}") from None
    return path


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {expected}")
        return text

    return AfterValidator(check)


AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
InAShell = BeforeValidator(
    lambda value: ["sh", "-c", value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]
)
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
