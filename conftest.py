pytest_plugins = [
    "gpuproof.plugin",
    "fixtures.cluster",
    "fixtures.launching",
    "fixtures.measuring",
    "fixtures.monitoring",
    "fixtures.packing",
]
