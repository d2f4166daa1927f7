"""Asks a JupyterHub for notebooks without endangering it. `platforms/jupyterhub.py` puts these parts together."""
