"""Notebooks as people save them, and those that must be refused."""

import json

import pytest

from gpuproof.core.outcome import InputError
from gpuproof.courses.lab_file import LARGEST_FILE, MOST_CELLS, MOST_CODE, read_lab


def code(source, **more):
    return {"cell_type": "code", "source": source, "metadata": {}, "outputs": [], "execution_count": None} | more


def notebook(*cells, **metadata):
    return {"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": list(cells)}


TEXT = {"cell_type": "markdown", "source": "# Übung", "metadata": {}}
CLEAN = notebook(TEXT, code(["%time x = 1\n", "print('é')"]), code("  \n"), code("!ls"))
OLD_CELLS = [
    {"cell_type": "heading", "level": 1, "source": ["Übung"], "metadata": {}},
    *(
        {"cell_type": "code", "input": lines, "language": "python", "metadata": {}, "outputs": [], "collapsed": False}
        for lines in (["%time x = 1\n", "print('é')"], [], ["!ls"])
    ),
]
STORED = {"output_type": "error", "ename": "NameError", "evalue": "", "traceback": [], "of_an_editor": 1}
SAVED = {
    "by Jupyter": json.dumps(CLEAN).encode(),
    "with a BOM and CRLF": b"\xef\xbb\xbf"
    + json.dumps(CLEAN, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode(),
    "by PowerShell": json.dumps(CLEAN, ensure_ascii=False).encode("utf-16"),
    "with CRLF in its cells": json.dumps(CLEAN).replace("1\\n", "1\\r\\n").encode(),
    "with outputs that break the schema": json.dumps(
        notebook(*CLEAN["cells"][:3], code("!ls", outputs=[STORED], id="not valid!"))
    ).encode(),
    "as version 3": json.dumps(
        {"nbformat": 3, "nbformat_minor": 0, "metadata": {"name": ""}, "worksheets": [{"cells": OLD_CELLS}]}
    ).encode(),
    "by a later Jupyter": json.dumps(CLEAN | {"nbformat_minor": 9}).encode(),
}


def read(tmp_path, content):
    (tmp_path / "lab.ipynb").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return read_lab(tmp_path / "lab.ipynb")


@pytest.mark.parametrize("how", SAVED)
def test_a_notebook_reads_the_same_however_it_was_saved(how, tmp_path):
    lab = read(tmp_path, SAVED[how])

    assert [(cell.number, cell.source) for cell in lab.cells] == [(2, "%time x = 1\nprint('é')"), (4, "!ls")]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "it is empty"),
        (json.dumps(CLEAN).encode()[:-20], "not JSON"),
        (b"\x89PNG\r\n\x1a\n\xff", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'{\n<<<<<<< HEAD\n"a": 1', "merge conflict"),
        ([1], "no nbformat version"),
        ({"nbformat": 4}, "damaged"),
        (CLEAN | {"nbformat": 9}, "damaged.*version 9"),
        (notebook(code(7)), "damaged"),
        (notebook(code("x", cell_type="cod")), "damaged.*'cod'"),
        (notebook(code("x", metadata={"tags": 3})), "damaged"),
        (notebook(code("x"), kernelspec="python3"), "damaged"),
        (notebook(TEXT), "no code to run"),
        (notebook(code("x", metadata={"tags": ["skip-execution"]})), "every cell of code has the tag"),
        (notebook(*[code("x")] * (MOST_CELLS + 1)), "at most 2000 cells"),
        (notebook(code("x" * (MOST_CODE + 1))), "at most 1 MiB of code"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_oversized_notebook_is_refused_with_the_reason(content, words, tmp_path):
    with pytest.raises(InputError, match=f"lab.ipynb: .*{words}"):
        read(tmp_path, content)


def test_a_huge_or_absent_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot read the notebook"):
        read_lab(tmp_path / "lab.ipynb")
    with (tmp_path / "lab.ipynb").open("wb") as file:
        file.truncate(LARGEST_FILE * 100)
    with pytest.raises(InputError, match="at most 32 MiB"):
        read_lab(tmp_path / "lab.ipynb")


def test_jupyters_own_tags_are_honoured(tmp_path):
    tagged = [code(tag, metadata={"tags": [tag]}) for tag in ("skip-execution", "raises-exception", "graded")]

    assert [(cell.number, cell.may_raise) for cell in read(tmp_path, notebook(*tagged)).cells] == [
        (2, True),
        (3, False),
    ]


@pytest.mark.parametrize(
    ("source", "frameworks"),
    [
        ("import os, torch.nn as nn", ["torch"]),
        ("from tensorflow.keras import layers\nimport torchvision", ["tensorflow", "torch"]),
        ("import jax.numpy as jnp\nfrom torch.utils import data", ["jax"]),
        ("from keras import layers\n# %env KERAS_BACKEND=jax", ["keras"]),
        ("import os\nos.environ['KERAS_BACKEND'] = 'torch'\nimport keras", ["torch"]),
        ("try:\n    import jax\nexcept ImportError: pass\n# import torch\nimport torchless", []),
    ],
)
def test_the_labs_imports_say_which_framework_must_compute(source, frameworks, tmp_path):
    assert read(tmp_path, notebook(code(source))).frameworks == frameworks
