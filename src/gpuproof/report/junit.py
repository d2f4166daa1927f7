"""junit.xml. What was not verified is an error, so that no CI page shows an incomplete run as green."""

from xml.etree import ElementTree

from gpuproof.report.results import Check, Results
from gpuproof.report.terminal import printable

TAGS = {"failed": "failure", "not verified": "error", "not applicable": "skipped"}


def junit_xml(results: Results) -> str:
    suite = ElementTree.Element("testsuite", name="gpuproof", time=f"{results.seconds:.3f}", timestamp=results.started)
    for check in results.checks:
        _add(suite, check, [*map(str, check.problems), *check.reasons])
    if results.leftovers:
        commands = [leftover.remove_with for leftover in results.leftovers]
        _add(suite, Check(id="run::leaves_nothing_behind", status="failed"), ["objects were left behind", *commands])
    if results.unfinished or not results.with_status("passed") + results.with_status("failed"):
        _add(suite, Check(id="run::finishes", status="not verified"), [results.unfinished or "nothing was verified"])
    for attribute, path in {"tests": "*", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}.items():
        suite.set(attribute, str(len(suite.findall(path))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True)


def _add(suite: ElementTree.Element, check: Check, explanation: list[str]) -> None:
    file, _, name = printable(check.id).rpartition("::")
    classname = file.removesuffix(".py").replace("/", ".")
    case = ElementTree.SubElement(suite, "testcase", classname=classname, name=name, time=f"{check.seconds:.3f}")
    if check.status in TAGS:
        text = printable("\n".join(explanation))
        ElementTree.SubElement(case, TAGS[check.status], message=text.partition("\n")[0]).text = text
