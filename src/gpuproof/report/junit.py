"""junit.xml. What was not verified is an error, so that no CI page shows an incomplete run as green."""

from xml.etree import ElementTree

from gpuproof.report.phrases import checks_and_the_run, waived_lines
from gpuproof.report.results import Check, Results
from gpuproof.report.scope import Row, qualifiers, scope_rows, waiver_rows
from gpuproof.report.terminal import printable

TAGS = {"failed": "failure", "not verified": "error", "not applicable": "skipped"}
COUNTED = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}


def junit_xml(results: Results) -> str:
    suite = ElementTree.Element("testsuite", name="gpuproof", time=f"{results.seconds:.3f}", timestamp=results.started)
    properties = ElementTree.SubElement(suite, "properties")
    verdict = ", ".join([results.verdict, *qualifiers(results)])
    for label, text, _ in [Row("Verdict", verdict), *waiver_rows(results), *scope_rows(results)]:
        ElementTree.SubElement(properties, "property", name=printable(label), value=printable(text))
    for check in checks_and_the_run(results):
        _add(suite, check)
    for attribute, path in COUNTED.items():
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
    if check.waived:
        waived = [*waived_lines(check), *(str(each.problem) for each in check.waived)]
        ElementTree.SubElement(case, "system-out").text = printable("\n".join(waived))
