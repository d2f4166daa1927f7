"""Alertmanager's time intervals. Its API does not show that one mutes an alert before 0.28, or before `group_wait`."""

import calendar
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from gpuproof.core.outcome import NotVerified
from gpuproof.monitoring.routing import Route

Intervals = dict[str, list[dict[str, Any]]]

# Spelled out, since `calendar` follows the locale.
WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
NUMBERS = {name: number for names, first in ((WEEKDAYS, 0), (MONTHS, 1)) for number, name in enumerate(names, first)}


def time_intervals(configuration: dict[str, Any]) -> Intervals:
    """By name, from both the current key and the deprecated one."""
    listed = [*(configuration.get("time_intervals") or []), *(configuration.get("mute_time_intervals") or [])]
    return {each["name"]: each.get("time_intervals") or [] for each in listed}


def names_an_interval(route: Route) -> bool:
    return bool(route.get("mute_time_intervals") or route.get("active_time_intervals"))


def muting(route: Route, intervals: Intervals, at: datetime) -> str | None:
    """How the route is muted at that time, if it is. A route inherits no interval from its parent."""

    def holds(name: str) -> bool:
        try:
            return any(_contains(period, at) for period in intervals[name])
        except (KeyError, ValueError, TypeError, AttributeError, OSError) as error:
            raise NotVerified(f"we cannot evaluate Alertmanager's time interval {name}: {error}") from None

    if muted_by := list(filter(holds, route.get("mute_time_intervals") or [])):
        return f"muted by the time interval {', '.join(muted_by)}"
    if (active := route.get("active_time_intervals")) and not any(map(holds, active)):
        return f"muted outside the time interval {', '.join(active)}"
    return None


def _contains(period: dict[str, Any], at: datetime) -> bool:
    at = at.astimezone(ZoneInfo(period["location"]) if "location" in period else UTC)
    last_day = calendar.monthrange(at.year, at.month)[1]
    values = {"weekdays": at.isoweekday() % 7, "days_of_month": at.day, "months": at.month, "years": at.year}
    if unknown := period.keys() - {*values, "times", "location"}:
        raise ValueError(f"unknown field {min(unknown)}")

    def number(text: str) -> int:
        value = NUMBERS[text.lower()] if text.isalpha() else int(text)
        return value if value >= 0 else last_day + 1 + value  # -1 is the month's last day

    def is_within(value: int, span: str) -> bool:
        first, _, last = span.partition(":")
        return number(first) <= value <= number(last or first)

    if "times" in period and not any(
        span["start_time"] <= f"{at:%H:%M}" < span["end_time"] for span in period["times"]
    ):
        return False
    return all(any(is_within(values[field], span) for span in period[field]) for field in period.keys() & values)
