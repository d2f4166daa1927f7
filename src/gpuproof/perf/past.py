"""What earlier runs add to a measurement."""

import math

from gpuproof.core.records.measuring import Measurement


class Past:
    """That of a site which keeps no history. The fixture hands in a subclass where there is one."""

    def judge(self, measurements: list[Measurement]) -> None:
        """Add a `past` judgement to each whose device has earlier figures. Drift is "near its bound", never "slow"."""

    def last_measured(self, workload: str, node: str, card: str | None = None) -> float:
        """In seconds since 1970. `card` may be a slice's UUID too. Without it, any device of the node counts."""
        return -math.inf


NO_PAST = Past()
