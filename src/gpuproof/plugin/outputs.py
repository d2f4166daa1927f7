"""Where a run's reports go: its own folder, and the places that --junitxml and --alluredir name."""

import os
import shutil
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path

from gpuproof.core.outcome import InputError
from gpuproof.report.folder import ALLURE_FOLDER, write_results
from gpuproof.report.junit import junit_xml
from gpuproof.report.results import Results


@dataclass
class Outputs:
    """Writes the run's folder, and copies its JUnit and Allure results to where pytest's options ask."""

    folder: Path
    junit_file: Path | None
    allure_folder: Path | None
    cleans_allure_folder: bool
    _copied: set[str] = field(default_factory=set)

    def refuse_an_earlier_run(self) -> None:
        if (self.folder / "results.json").exists():
            raise InputError(f"{self.folder} holds an earlier run; choose another --out")

    def open(self, results: Results) -> None:
        """A run that is killed leaves these reports, which say that it has not finished."""
        try:
            self.write(results)
            (self.folder / "evidence").mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write into {self.place_of(error)}: {error.strerror}") from None

    def write(self, results: Results) -> None:
        if self.allure_folder and self.cleans_allure_folder:
            self.cleans_allure_folder = False
            shutil.rmtree(self.allure_folder, ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        write_results(self.folder, results)
        if self.junit_file:
            self.junit_file.parent.mkdir(parents=True, exist_ok=True)
            self.junit_file.write_text(junit_xml(results), encoding="utf-8", errors="replace")
        if self.allure_folder and self.allure_folder.resolve() != (self.folder / ALLURE_FOLDER).resolve():
            self._copy_allure_results(self.allure_folder)

    def place_of(self, error: OSError) -> Path:
        """The folder or file to name in a message about this error."""
        path = Path(error.filename or self.folder)
        return self.folder if path.is_relative_to(self.folder) or self.folder.is_relative_to(path) else path

    def _copy_allure_results(self, target: Path) -> None:
        """Other runs' results may be there too, so only our own earlier copies are removed."""
        target.mkdir(parents=True, exist_ok=True)
        names = {file.name for file in (self.folder / ALLURE_FOLDER).iterdir()}
        for name in names:
            shutil.copyfile(self.folder / ALLURE_FOLDER / name, target / name)
        for name in self._copied - names:
            (target / name).unlink(missing_ok=True)
        self._copied = names


def take_outputs(options: Namespace, default_folder: str) -> Outputs:
    """Take --junitxml away from pytest, which would show what was not verified as a harmless skip."""
    junit_file, options.xmlpath = getattr(options, "xmlpath", None), None
    allure_folder = getattr(options, "allure_report_dir", None)
    return Outputs(
        folder=Path(options.out or default_folder).absolute(),
        junit_file=Path(os.path.expanduser(os.path.expandvars(junit_file))).absolute() if junit_file else None,
        allure_folder=Path(allure_folder).absolute() if allure_folder else None,
        cleans_allure_folder=getattr(options, "clean_alluredir", False),
    )
