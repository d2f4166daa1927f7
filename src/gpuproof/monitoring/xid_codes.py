"""What each Xid code means, and of which kind it is. The kinds follow the first action in NVIDIA's Xid catalog."""

from gpuproof.core.records.fabric import XidKind

CODES: dict[XidKind, dict[int, str]] = {
    "application": {
        11: "invalid push buffer stream",
        13: "graphics engine exception",
        25: "invalid push buffer stream",
        31: "GPU memory page fault",
        32: "invalid or corrupted push buffer stream",
        43: "GPU stopped processing",
        69: "graphics engine class error",
    },
    "engine": {
        8: "GPU stopped processing",
        **dict.fromkeys((39, 40, 41), "copy engine exception"),
        68: "video decoder exception",
    },
    "follows another": {45: "clean-up after an earlier error", 154: "the GPU's recovery action changed"},
    "memory, handled": {
        63: "a memory row was remapped",
        92: "high rate of single-bit ECC errors",
        94: "contained memory error",
    },
    "reset needed": {
        46: "GPU stopped processing",
        62: "internal micro-controller halt",
        95: "uncontained memory error",
        109: "context switch timeout",
        110: "security fault",
        119: "GSP firmware timeout",
        120: "GSP firmware error",
        136: "link training failed",
        140: "unrecovered ECC error",
        143: "GPU initialization error",
        155: "NVLink software-defined error",
        156: "resource retirement event",
        158: "GPU fatal timeout",
    },
    "hardware": {
        48: "double-bit ECC error",
        54: "auxiliary power is not connected",
        64: "remapping a memory row failed",
        **dict.fromkeys((74, *range(144, 151)), "NVLink error"),
        79: "GPU has fallen off the bus",
    },
}
SERIOUS: tuple[XidKind, ...] = ("reset needed", "hardware")
FOLLOWS_A_KILLED_PROGRAM = 43
ADVICE: dict[XidKind, str] = {
    "application": "gpuproof's own code does not cause this on a sound GPU; run dcgmi diag on the card",
    "engine": "if it comes again, run dcgmi diag on the card",
    "follows another": "the exporter keeps only the last code, so look in the node's kernel log for the one before",
    "memory, handled": "see whether a remap is pending, with nvidia-smi -q -d ROW_REMAPPER",
    "reset needed": "drain the node and reset the GPU; if it comes again, keep the output of nvidia-bug-report.sh",
    "unknown": "look the code up in NVIDIA's Xid catalog",
}


def look_up(code: int) -> tuple[XidKind, str]:
    """The kind and the meaning. The meaning of an unknown code is empty."""
    return next(((kind, codes[code]) for kind, codes in CODES.items() if code in codes), ("unknown", ""))
