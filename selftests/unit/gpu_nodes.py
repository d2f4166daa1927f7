"""Node objects, as GPU Feature Discovery and the clouds label them."""


def node(labels, name="gpu-1", resources=None, **offers):
    """`offers` are NVIDIA's resources, without their prefix."""
    amounts = {f"nvidia.com/{key}": str(count) for key, count in offers.items()} | (resources or {})
    status = {"capacity": amounts, "allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"metadata": {"name": name, "labels": labels}, "spec": {}, "status": status}


def labelled(product="NVIDIA-A100-SXM4-40GB", *, count, replicas=1, memory=40960, strategy="single", **more):
    """In `more`, an underscore stands for a dot."""
    labels = {"gpu.present": "true", "gpu.product": product, "gpu.count": count, "gpu.replicas": replicas}
    labels |= {"gpu.memory": memory, "mig.strategy": strategy} | {k.replace("_", "."): v for k, v in more.items()}
    return {f"nvidia.com/{key}": str(value) for key, value in labels.items() if value is not None}


def gke(accelerator, sharing=None, clients=None, partition=None):
    labels = {"accelerator": accelerator, "gpu-partition-size": partition, "max-shared-clients-per-gpu": clients}
    labels["gpu-sharing-strategy"] = sharing or (clients and "time-sharing")
    return {f"cloud.google.com/gke-{key}": str(value) for key, value in labels.items() if value}


def karpenter(model, count, prefix="karpenter.k8s.aws/instance-gpu-", maker="nvidia"):
    return {f"{prefix}name": model, f"{prefix}count": str(count), f"{prefix}manufacturer": maker}
