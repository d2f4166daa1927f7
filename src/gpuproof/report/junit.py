"""junit.xml. What was not verified is an error, so that no CI page shows an incomplete run as green."""

from xml.etree import ElementTree

from gpuproof.report.phrases import checks_and_the_run
from gpuproof.report.results import Check, Results
from gpuproof.report.terminal import printable

TAGS = {"failed": "failure", "not verified": "error", "not applicable": "skipped"}


def junit_xml(results: Results) -> str:
    suite = ElementTree.Element("testsuite", name="gpuproof", time=f"{results.seconds:.3f}", timestamp=results.started)
    for check in checks_and_the_run(results):
        _add(suite, check)
    for attribute, path in {"tests": "*", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}.items():
        suite.set(attribute, str(len(suite.findall(path))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True)


def _add(suite: ElementTree.Element, check: Check) -> None:
    file, _, name = printable(check.id).rpartition("::")
    classname = file.removesuffix(".py").replace("/", ".")
    case = ElementTree.SubElement(suite, "testcase", classname=classname, name=name, time=f"{check.seconds:.3f}")
    if check.status in TAGS:
        text = printable("\n".join([*map(str, check.problems), *check.reasons]))
        ElementTree.SubElement(case, TAGS[check.status], message=text.partition("\n")[0]).text = text
