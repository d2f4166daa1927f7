"""The detections. Importing a module registers those in it."""

from gpuproof.audit.detections import gpus, placement, requests, sizes
from gpuproof.audit.scene import DETECTIONS

__all__ = ["DETECTIONS", "gpus", "placement", "requests", "sizes"]
