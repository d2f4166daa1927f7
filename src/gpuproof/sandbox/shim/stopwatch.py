"""The time that a process spends on the network and on storage. It is modelled, as a device's is."""

import time

_nanoseconds = 0


def begin() -> None:
    """From now on `time.perf_counter_ns` reads the model."""
    vars(time).update(perf_counter_ns=lambda: _nanoseconds)


def spend(seconds: float) -> None:
    global _nanoseconds
    _nanoseconds += round(seconds * 1e9)
