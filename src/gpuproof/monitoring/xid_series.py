"""Reads Xid codes from dcgm-exporter's series.

Its gauge holds a card's last code for as long as the exporter lives, and each code is a series of its own. So neither
`changes` nor `increase` finds an error, and a card's samples are compared with each other here.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from gpuproof.core.outcome import NotVerified
from gpuproof.monitoring.prometheus import Json, Prometheus, quoted
from gpuproof.monitoring.spelling import HOST_LABELS, METRICS, POD_LABELS, label_value, names_of

LAST_CODE, RECENT_COUNT = "DCGM_FI_DEV_XID_ERRORS", "DCGM_EXP_XID_ERRORS_COUNT"
LAST_CODE_NAMES = (*names_of(LAST_CODE), "dcgm_xid_errors")
SOURCE = ", ".join([*HOST_LABELS, "pod", "instance"])
LOOK_BACK = 600  # seconds before the run, in which any scrape interval has a sample
LARGEST_CODE = 9999  # DCGM's values for "unknown" are huge

Labels = dict[str, str]


@dataclass
class Sighting:
    """One code on one card."""

    code: int
    labels: Labels
    appeared: bool = False  # during the run, after a sample that did not show it
    is_first_sample: bool = False  # the card had none until some time into the run
    is_ruled_out: bool = False  # the windowed count shows that it did not come again
    pods: set[str] = field(default_factory=set)  # that held the card just before it appeared, or then

    @property
    def card(self) -> str:
        return card_of(self.labels)


def card_of(labels: Labels) -> str:
    return label_value(labels, "UUID") or f"GPU {label_value(labels, 'gpu')}"


class XidSeries:
    """The series from one moment, by Prometheus' clock, up to a later one."""

    def __init__(self, prometheus: Prometheus, start: float, end: float) -> None:
        self._prometheus, self._start, self._end = prometheus, start, end
        self._window = f"[{math.ceil(end - start) + LOOK_BACK}s]"

    def sources(self) -> list[Labels]:
        """Of the exporters that have any series about Xid errors."""
        return _sources(self._prometheus, [*LAST_CODE_NAMES, *names_of(RECENT_COUNT)], self._start, self._end)

    def sources_before(self) -> list[Labels]:
        """Of the exporters that were scraped before the start."""
        return sources_between(self._prometheus, self._start - LOOK_BACK, self._start)

    def sightings(self) -> list[Sighting]:
        try:
            found = {_key(each): each for each in self._from_the_gauge()}
            counted, is_counting = self._from_the_count()
        except (LookupError, TypeError, ValueError) as error:
            raise NotVerified(f"Prometheus gave Xid series that we cannot read: {error!r}") from None
        for each in found.values():
            each.is_ruled_out = _identity(each.labels) in is_counting and _key(each) not in map(_key, counted)
        for each in counted:
            found.setdefault(_key(each), each).appeared |= each.appeared
        return list(found.values())

    def _from_the_gauge(self) -> Iterator[Sighting]:
        for series in self._cards_above_zero(LAST_CODE_NAMES):
            codes: dict[float, dict[int, Labels]] = defaultdict(dict)  # a card's slices share each scrape's time
            for at, value, labels in _samples(series):
                codes[at][int(value)] = labels
            times, found = sorted(codes), dict[int, Sighting]()
            for earlier, at in zip([None, *times], times, strict=False):
                for code, labels in codes[at].items():
                    if code and at > self._start:
                        sighting = found.setdefault(code, Sighting(code, labels, is_first_sample=earlier is None))
                        if earlier is not None and code not in codes[earlier]:
                            sighting.appeared = True
                            sighting.pods |= set(map(_pod_of, [labels, *codes[earlier].values()])) - {""}
            yield from found.values()

    def _from_the_count(self) -> tuple[list[Sighting], set[tuple[str, str]]]:
        """It counts the last five minutes, so it shows a repeat, and a code that a later one hid."""
        found = []
        for series in self._cards_above_zero(names_of(RECENT_COUNT)):
            times = sorted({at for at, _, _ in _samples(series)})
            counts: dict[int, dict[float, float]] = defaultdict(dict)
            for at, value, labels in _samples(series):
                if value and (text := label_value(labels, "xid")):
                    counts[int(text)][at] = value
            for code, count in counts.items():
                steps = [(before, at) for before, at in pairwise(times) if at > self._start]
                if any(at > self._start for at in count):
                    has_risen = any(count.get(at, 0) > count.get(before, 0) for before, at in steps)
                    found.append(Sighting(code, series[0]["metric"], has_risen))
        seconds = math.ceil(self._end - self._start)
        counting = (
            self._prometheus.query(f"last_over_time({name}[{seconds}s])", self._end) for name in names_of(RECENT_COUNT)
        )
        return found, {_identity(each["metric"]) for answer in counting for each in answer}

    def _cards_above_zero(self, names: tuple[str, ...] | list[str]) -> list[list[Json]]:
        """All the samples of each such card. Those of a whole fleet could be millions."""
        cards: dict[tuple[str, str], list[Json]] = defaultdict(list)
        for name in names:
            above = self._prometheus.query(f"max_over_time({name}{self._window}) > 0", self._end)
            selectors = {_selector_of_the_card(each["metric"]) for each in above}
            for selector in sorted(selectors):
                for series in self._prometheus.query(f"{name}{{{selector}}}{self._window}", self._end):
                    cards[_identity(series["metric"])].append(series)
        return list(cards.values())


def sources_between(prometheus: Prometheus, start: float, end: float) -> list[Labels]:
    """The labels that tell where they run, of the exporters that were scraped between two moments."""
    return _sources(prometheus, names_of(*METRICS), start, end)


def _sources(prometheus: Prometheus, names: list[str], start: float, end: float) -> list[Labels]:
    window = f"[{max(math.floor(end - start), 1)}s]"
    scraped = " or ".join(f"count by ({SOURCE}) (count_over_time({name}{window}))" for name in names)
    try:
        return [dict(each["metric"]) for each in prometheus.query(scraped, end)]
    except (LookupError, TypeError, ValueError) as error:
        raise NotVerified(f"Prometheus gave series that we cannot read: {error!r}") from None


def _samples(series: list[Json]) -> Iterator[tuple[float, float, Labels]]:
    for each in series:
        for at, text in each["values"]:
            if 0 <= float(text) <= LARGEST_CODE:
                yield float(at), float(text), each["metric"]


def _selector_of_the_card(labels: Labels) -> str:
    """Azure's managed Prometheus answers in any case, and takes a name in any case too."""
    uuid = [name for name in labels if name.lower() == "uuid"]
    names = uuid or [name for name in labels if re.fullmatch("gpu|instance|hostname", name, re.IGNORECASE)]
    return ",".join(f"{name}={quoted(labels[name])}" for name in names)


def _identity(labels: Labels) -> tuple[str, str]:
    """Without a UUID, a card is known only by its number on its host."""
    return card_of(labels), "" if label_value(labels, "UUID") else labels.get("instance", "")


def _key(sighting: Sighting) -> tuple[tuple[str, str], int]:
    return _identity(sighting.labels), sighting.code


def _pod_of(labels: Labels) -> str:
    name = next(filter(None, (label_value(labels, label) for label in POD_LABELS)), "")
    return "" if "dcgm-exporter" in name else name
