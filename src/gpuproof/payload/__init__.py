"""The code that runs inside pods.

It needs only Python 3.9 and, to compute, torch 1.13. It is shipped as source under another package name, so it uses
relative imports and nothing else of gpuproof.
"""
