"""What a cloud's own labels say of a node's GPUs. They are there with or without GPU Feature Discovery."""

from typing import NamedTuple

GKE = "cloud.google.com/gke-"
KARPENTER = ("karpenter.k8s.aws/instance-gpu-", "eks.amazonaws.com/instance-gpu-", "karpenter.azure.com/sku-gpu-")
MODEL_LABELS = (f"{GKE}accelerator", *(f"{each}name" for each in KARPENTER), "k8s.amazonaws.com/accelerator")
COUNT_LABELS = (f"{GKE}accelerator-count", *(f"{each}count" for each in KARPENTER))
VENDOR_LABELS = (*(f"{each}manufacturer" for each in KARPENTER), "kubernetes.azure.com/accelerator")
INSTANCE_TYPE = "node.kubernetes.io/instance-type"


class CloudGpus(NamedTuple):
    """A node's GPUs by its cloud's labels. What they do not say is empty, or 0."""

    vendor: str
    model: str  # in the cloud's words, which are not the driver's
    cards: int
    sharing: str
    replicas: int
    profile: str

    @property
    def is_described(self) -> bool:
        return bool(self.vendor or self.model)


def cloud_gpus(labels: dict[str, str]) -> CloudGpus:
    def first(*keys: str) -> str:
        return next(filter(None, map(labels.get, keys)), "")

    def number(*keys: str) -> int:
        return int(text) if (text := first(*keys)).isdecimal() else 0

    model, sharing = first(*MODEL_LABELS), first(f"{GKE}gpu-sharing-strategy").lower().replace("_", "-")
    return CloudGpus(
        vendor=first(*VENDOR_LABELS).lower() or ("nvidia" if model.lower().startswith("nvidia") else ""),
        model=model,
        cards=number(*COUNT_LABELS),
        sharing={"time-sharing": "time-slicing", "none": ""}.get(sharing, sharing),
        replicas=number(f"{GKE}max-shared-clients-per-gpu"),
        profile=first(f"{GKE}gpu-partition-size"),
    )
