"""One line for each record of the network, of storage and of Xid errors."""

import statistics

from gpuproof.core.outcome import some
from gpuproof.core.records.fabric import NetworkRecord, StorageRecord, XidRecord
from gpuproof.report.plots import number


def network_headline(record: NetworkRecord) -> str:
    nodes = {node for pair in record.pairs for node in pair.nodes}
    transports = f" over {' and '.join(sorted(set(record.transports.values())))}" * bool(record.transports)
    # A bad node is paired again and again, which would make its speed the median.
    typical = [pair for pair in record.pairs if not pair.is_bad] or record.pairs
    speeds = [pair.bus_bandwidth for pair in typical if pair.bus_bandwidth is not None]
    seen = f"{number(statistics.median(speeds))} GB/s in a typical pair" if speeds else "no pair gave a figure"
    if record.together and record.together.bus_bandwidth is not None:
        seen += f", {number(record.together.bus_bandwidth)} with {len(record.together.nodes)} nodes together"
    bad = f"; bad: {some(record.bad_nodes)}" * bool(record.bad_nodes)
    return f"all-reduce across {len(nodes)} nodes of {record.hardware}{transports}: {seen}{bad}"


def storage_headline(record: StorageRecord) -> str:
    what = "home volumes" if record.volume == "home" else "the shared data set"
    place = f" on {record.storage_class}" * bool(record.storage_class)
    speeds = [f"{each.name} {number(each.median)} {each.unit}" for each in record.figures if not each.lower_is_better]
    each = f": {some(speeds, 3)} for the median student" * bool(speeds)
    return f"{what}{place}, {record.students} at once{each}"


def xid_headline(record: XidRecord) -> str:
    if not record.nodes:
        return "Xid errors could not be read on any node"
    new = sum(event.is_new for event in record.events)
    old = f", {len(record.events) - new} of unknown age" * (len(record.events) > new)
    unseen = f"; no series from {some(record.nodes_without_series, 3)}" * bool(record.nodes_without_series)
    return f"Xid errors on {record.nodes} node{'s' * (record.nodes != 1)}: {new or 'none'} during the run{old}{unseen}"
