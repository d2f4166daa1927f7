import os

import pytest
from hypothesis import settings

# The real node's tests run only in the namespaces that `make test-node` makes for them.
collect_ignore = [] if "GPUPROOF_NODE_KUBERNETES" in os.environ else ["node"]

# torch's threads spin while they wait for each other, which is slow where other tests share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest.register_assert_rewrite("selftests.harness", "selftests.cluster.switchable")
settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")
