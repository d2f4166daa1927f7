import os

import pytest
from hypothesis import settings

# The real node's tests run only in the namespaces that `make test-node` makes for them.
collect_ignore = [] if "GPUPROOF_NODE_KUBERNETES" in os.environ else ["node"]

pytest.register_assert_rewrite("selftests.harness")
settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")
