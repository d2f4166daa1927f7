"""An acceptance suite for GPU clusters on Kubernetes and OpenShift.

PYTEST_DONT_REWRITE: this may be imported before pytest loads it as a plugin.
"""

__version__ = "0.1.0"

# For `pytest -p gpuproof`. It is only a name, so that importing the package does not import pytest.
pytest_plugins = ["gpuproof.plugin"]
