pytest_plugins = ["gpuproof"]
