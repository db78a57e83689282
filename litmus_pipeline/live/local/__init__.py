"""The `local` target: a small real model on the CPU, served on loopback."""

from litmus_pipeline.live.local.server import LocalServer, serving
from litmus_pipeline.live.local.weights import MODEL, ModelUnavailableError

__all__ = ["MODEL", "LocalServer", "ModelUnavailableError", "serving"]
