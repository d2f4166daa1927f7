"""The built-in workloads whose checks a run has selected. The first of those checks measures for all of them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from gpuproof.core.files import write_atomically
from gpuproof.perf.survey import Findings


@dataclass
class SelectedWorkloads:
    """Findings wait in a folder that the run's workers share. Use it only while holding the whole fleet."""

    folder: Path
    names: Collection[str]
    trouble: Callable[[], str | None] = lambda: None  # on the runner, since this check began

    def waiting(self) -> list[str]:
        """Those whose checks have not begun, and have no whole findings to come to."""
        stored = {name: self._read(name) for name in self.names if not self._file(name, "begun").exists()}
        return [name for name, findings in stored.items() if not (findings and findings.is_finished)]

    def take(self, name: str) -> Findings | None:
        """Only once, so that a check which is run again measures again."""
        findings = self._read(name)
        self._file(name, "begun").touch()
        self._file(name, "json").unlink(missing_ok=True)
        return findings

    def store(self, name: str, findings: Findings) -> None:
        """A later result never erases an earlier failure."""
        if earlier := self._read(name):
            findings.happened.problems[:0] = earlier.happened.problems
        write_atomically(self._file(name, "json"), findings.model_dump_json())

    def _read(self, name: str) -> Findings | None:
        file = self._file(name, "json")
        return Findings.model_validate_json(file.read_bytes()) if file.exists() else None

    def _file(self, name: str, ending: str) -> Path:
        return self.folder / f"workload-{name}.{ending}"
