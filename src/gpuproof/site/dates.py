"""Reads a date as people type it, and refuses one that could mean two days."""

import datetime
import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator

# Each has a year of four digits. Separators have become spaces by the time that these are tried.
ORDERS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%Y %b %d", "%d %b %Y", "%b %d %Y")
TIME_OF_DAY = r"[t ]\s*\d{1,2}:\d\d(:\d\d(\.\d+)?)?\s*([ap]m)?\s*(z|utc|[-+]\d\d(:?\d\d)?)?$"
WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*"
LONGEST = 60


def parse_date(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    days = sorted(_readings(value)) if len(value) <= LONGEST else []
    if len(days) > 1:
        meanings = " or ".join(f"{day.day} {day:%B %Y}" for day in days)
        raise ValueError(f"this could mean {meanings}; write {' or '.join(map(str, days))}")
    if not days:
        raise ValueError("expected a date that exists, with a year of four digits, such as 2027-01-31 or 31 Jan 2027")
    return days[0]


def _readings(typed: str) -> set[datetime.date]:
    text = re.sub(f"{WEEKDAY}|{TIME_OF_DAY}", "", typed.strip().lower())
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text)
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b|\bof\b|\bsept\b", lambda found: "sep" * (found[0] == "sept"), text)
    words, days = " ".join(re.findall(r"\d+|[^\W\d_]+", text)), set()
    for order in {*ORDERS, *(order.replace("%b", "%B") for order in ORDERS)}:
        with suppress(ValueError):
            days.add(datetime.datetime.strptime(words, order).date())
    return days


Date = Annotated[datetime.date, BeforeValidator(parse_date, json_schema_input_type=str)]
