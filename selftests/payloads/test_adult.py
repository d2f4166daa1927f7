import random

import pytest
import torch

from gpuproof.payload import adult, wide_deep
from gpuproof.payload.protocol import PayloadError
from selftests.payloads import on_each_device


def rows(count, seed, stop=""):
    """Made-up rows in Adult's format."""
    seeded = random.Random(seed)
    for _ in range(count):
        age, job = seeded.randint(17, 90), seeded.choice(["Sales", "Tech-support", "?"])
        label = ">50K" if age + 20 * (job == "Sales") > 60 else "<=50K"
        rest = "Unmarried, Other, Male, 0, 0, 40, Peru"
        yield f"{age}, Private, 1000, Masters, 14, Divorced, {job}, {rest}, {label}{stop}\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "adult.data").write_text("".join(rows(2000, 1)) + "\n")
    (tmp_path / "adult.test").write_text("|1x3 Cross validator\n" + "".join(rows(500, 2, ".")))
    return tmp_path


@on_each_device
def test_the_model_learns_from_the_files(device, folder):
    result = wide_deep.run(device, batch=128, epochs=3, width=32, adult_folder=str(folder))

    assert result["untrained_accuracy"] < 0.8 < 0.95 < result["accuracy"]


def test_a_file_as_a_spreadsheet_saves_it_reads_the_same(folder):
    clean, _ = adult.load(str(folder))
    text = "Age,Workclass\n" + (folder / "adult.data").read_text().upper().replace(", ", ",")
    (folder / "adult.data").write_bytes(text.replace("\n", "\r\n\r\n").encode("utf-8-sig"))

    assert all(map(torch.equal, clean, adult.load(str(folder))[0]))


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text[:-30], "line 2000"),
        (lambda text: text.replace("1000", "nan", 1), "line 1"),
        (lambda text: text.replace("Male", "A", 1).replace("Male", "B", 1), "column 10 has 3 values"),
        (lambda text: "", "holds 0 rows"),
    ],
)
def test_damaged_files_are_refused_with_the_place(folder, edit, words):
    (folder / "adult.data").write_text(edit((folder / "adult.data").read_text()))

    with pytest.raises(PayloadError, match=words):
        adult.load(str(folder))
