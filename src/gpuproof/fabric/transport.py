"""Which transport NCCL used, read from its log, and whether that is what the site expects."""

import re
from collections import defaultdict

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import Problem, some

TCP, RDMA, INFINIBAND, ROCE, UNKNOWN = "TCP", "RDMA", "InfiniBand", "RoCE", "unknown"
OVER_RDMA = (RDMA, INFINIBAND, ROCE)
TELLING = re.compile(r"NET/\w+ : |Using network|WARN")


def transport_in(log: str) -> str:
    """A vendor's plugin keeps its own name."""
    if not (names := re.findall(r"Using network (\S.*?)\s*$", log, re.MULTILINE)):
        return UNKNOWN
    if (name := str(names[-1])) == "Socket":
        return TCP
    if not re.match(r"IB($|ext)", name):  # IBext is NVIDIA's own plugin for the same cards
        return name
    cards = " ".join(re.findall(r"NET/IB : Using (.*)", log))
    links = {{"IB": INFINIBAND, "RoCE": ROCE}[link] for link in re.findall(r"\[\d+\]\S+?/(IB|RoCE)\b", cards)}
    return links.pop() if len(links) == 1 else RDMA


def telling_lines(log: str) -> str:
    """NCCL's own words on its network, without the host and the process that each line begins with."""
    lines = (line.partition("NCCL ")[2] or line for line in log.splitlines() if TELLING.search(line))
    return "\n".join(list(dict.fromkeys(line.removeprefix("INFO ").strip()[:200] for line in lines))[:5])


def judge_transports(
    used: dict[str, str], logs: dict[str, str], expected: str | None, journal: Journal
) -> list[Problem]:
    """With nothing expected, a node on TCP is still wrong where most of its kind use RDMA."""
    nodes_by_transport = defaultdict(list)
    for node, transport in sorted(used.items()):
        nodes_by_transport[transport].append(node)
    mostly_rdma = 2 * sum(transport in OVER_RDMA for transport in used.values()) > len(used)
    wanted, problems = (expected or "").lower(), []
    for transport, nodes in nodes_by_transport.items():
        words, where = telling_lines(logs[nodes[0]]), some(nodes, 3)
        if transport == TCP and (wanted not in ("", "tcp") or (mostly_rdma and not wanted)):
            whose = f"the site expects {expected}" if expected else "the other nodes use RDMA"
            summary = f"NCCL uses TCP sockets on {where}, though {whose}"
            problems.append(Problem("rdma-falls-back", summary, words=words, nodes=nodes))
        elif wanted in ("", transport.lower()) or (wanted == "rdma" and transport in OVER_RDMA):
            continue
        elif transport == UNKNOWN:
            journal.could_not_verify(f"NCCL's log does not say which transport it used on {some(nodes)}")
        elif transport == RDMA and wanted in ("infiniband", "roce"):
            journal.could_not_verify(f"NCCL used RDMA on {some(nodes)}, but not {expected} alone; see its log")
        elif wanted == "rdma":
            journal.could_not_verify(
                f"NCCL used the plugin {transport} on {some(nodes)}, which may or may not use RDMA; "
                "if that is right, give its name in perf.network.transport"
            )
        else:
            summary = f"NCCL uses {transport} on {where}, though the site expects {expected}"
            problems.append(Problem("wrong-transport", summary, words=words, nodes=nodes))
    return problems
