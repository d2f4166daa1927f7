pytest_plugins = [
    "gpuproof.plugin",
    "fixtures.cluster",
    "fixtures.measuring",
    "fixtures.monitoring",
    "fixtures.packing",
]
