"""pytest, as `gpuproof run` starts it."""

import pytest

from gpuproof.exiting import exit_with

exit_with(pytest.main)
