"""A plan as an SVG picture: a row for each GPU, and one for all that are filled alike."""

from xml.etree.ElementTree import Element, SubElement, tostring

from gpuproof.packing.demand import device_name
from gpuproof.packing.hardware import GIB, KNOWN
from gpuproof.packing.plan import Plan, PlannedGpu, Tenant
from gpuproof.packing.table import alike_gpus, headline, number

LEFT, BAR, ROW, TOP = 340, 770, 54, 44
LETTER = 7  # a generous width, for cutting labels to their boxes
COLOURS = ("#9ecae9", "#ffbf79", "#a1d99b", "#f2a5a5", "#cdb4e0", "#f2dc7d", "#8fd3cd", "#d8b5a5", "#f7b6d2", "#c7c7c7")


def as_svg(plan: Plan) -> str:
    rows = alike_gpus(plan)
    width, height = LEFT + BAR + 16, TOP + ROW * len(rows)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}", width=str(width))
    svg.attrib |= {"font-family": "sans-serif", "font-size": "11", "role": "img"}
    SubElement(svg, "title").text = headline(plan)
    _box(svg, 0, 0, width, height, "white")
    _text(svg, 12, 24, headline(plan), width, bold=True)
    names = [each.name for each in plan.workloads] + [each.name for each in plan.classes]
    colours = {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(names)}
    for index, (gpu, count) in enumerate(rows):
        top = TOP + ROW * index
        _text(svg, 12, top + 17, f"{count} x {device_name(gpu.gpu, gpu.slice)}", LEFT - 70, bold=True)
        _text(svg, 12, top + 35, f"{gpu.memory / GIB:.3g} GiB, {number(gpu.price)} each", LEFT - 70)
        (_draw_slices if gpu.is_cut else _draw_shares)(svg, gpu, top, colours)
    return tostring(svg, encoding="unicode") + "\n"


def _draw_slices(svg: Element, gpu: PlannedGpu, top: float, colours: dict[str, str]) -> None:
    card = KNOWN[gpu.gpu]
    _text(svg, LEFT - 54, top + 26, "slices", 54)
    _box(svg, LEFT, top, BAR, 42, "#f0f0f0")
    for tenant in gpu.tenants:
        left, width = (
            LEFT + BAR * (tenant.start or 0) / card.width,
            BAR * card.slices[str(tenant.slice)].width / card.width,
        )
        SubElement(_box(svg, left, top, width, 42, colours[tenant.name]), "title").text = _details(tenant)
        _text(svg, left + 4, top + 17, tenant.name, width)
        _text(svg, left + 4, top + 33, f"{tenant.slice}" + (f", {tenant.compute:.0%}" if tenant.rate else ""), width)


def _draw_shares(svg: Element, gpu: PlannedGpu, top: float, colours: dict[str, str]) -> None:
    for y, what in ((top, "compute"), (top + 22, "memory")):
        _text(svg, LEFT - 54, y + 14, what, 54)
        _box(svg, LEFT, y, BAR, 20, "#f0f0f0")
        left: float = LEFT
        for tenant in gpu.tenants:
            # Notebooks take turns at all of the compute.
            share = (tenant.compute or 1 / len(gpu.tenants)) if what == "compute" else tenant.memory / gpu.memory
            SubElement(_box(svg, left, y, BAR * share, 20, colours[tenant.name]), "title").text = _details(tenant)
            _text(svg, left + 4, y + 14, f"{tenant.name} {share:.0%}", BAR * share)
            left += BAR * share


def _details(tenant: Tenant) -> str:
    work = f"batch {tenant.batch}, {number(tenant.rate)} requests a second" if tenant.rate else "a notebook"
    return f"{tenant.name}: {work}, {tenant.memory / GIB:.3g} GiB"


def _box(svg: Element, x: float, y: float, width: float, height: float, fill: str) -> Element:
    sizes = {"x": x, "y": y, "width": width, "height": height}
    return SubElement(svg, "rect", {key: f"{value:.1f}" for key, value in sizes.items()}, fill=fill, stroke="white")


def _text(svg: Element, x: float, y: float, text: str, room: float, *, bold: bool = False) -> None:
    letters = int((room - 4) / LETTER)
    if letters >= 4:
        element = SubElement(svg, "text", {"font-weight": "bold"} if bold else {}, x=f"{x:.1f}", y=f"{y:.1f}")
        element.text = text if len(text) <= letters else text[: letters - 1] + "…"
