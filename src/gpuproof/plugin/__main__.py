"""pytest, as `gpuproof run` starts it."""

import pytest

from gpuproof.core.exiting import exit_with

exit_with(pytest.main)
