"""The detections. Importing a module registers those in it."""

from gpuproof.audit.data import DETECTIONS
from gpuproof.audit.detections import gpus, placement, requests, sizes

__all__ = ["DETECTIONS", "gpus", "placement", "requests", "sizes"]
