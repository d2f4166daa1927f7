"""The storage payloads on this machine's own disk."""

import errno
import io
import os

import pytest

from gpuproof.payload import data_set, home_volume
from gpuproof.payload.protocol import PayloadError

MEBIBYTE = 1 << 20
SIZES = {"file_bytes": 256 * MEBIBYTE, "small_files": 1000}


@pytest.fixture(autouse=True)
def runner(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("go\n" * 100))


def use_home(folder, most_bytes=4 * MEBIBYTE, seconds=30, claim_bytes=1 << 60):
    return home_volume.run(str(folder), most_bytes, claim_bytes, 200, SIZES | {"saves": 50}, seconds)


def read_data(folder, most_bytes=64 * MEBIBYTE, student=0):
    return data_set.run(str(folder), most_bytes, student, 4, SIZES, 30)


def spy_on(monkeypatch, name, change=lambda arguments, moved: moved):
    """The byte counts of each call."""
    real, counts = getattr(os, name), []
    monkeypatch.setattr(os, name, lambda *given: counts.append(moved := real(*given)) or change(given, moved))
    return counts


def bytes_from_the_device():
    with open("/proc/self/io") as counts:
        return int(dict(map(str.split, counts))["read_bytes:"])


@pytest.mark.parametrize("most_bytes", [64 << 10, 3 * MEBIBYTE + 5])
def test_a_home_gets_no_more_than_its_share_and_is_left_as_it_was(most_bytes, tmp_path, monkeypatch):
    (tmp_path / "thesis.tex").write_text("mine")
    written = spy_on(monkeypatch, "write")
    result = use_home(tmp_path, most_bytes)

    assert 0.9 * most_bytes < sum(written) == result["bytes"] <= most_bytes
    assert result["read"]["amount"] == result["write"]["amount"] > 0
    assert os.listdir(tmp_path) == ["thesis.tex"]


@pytest.mark.parametrize("method", ["O_DIRECT", "POSIX_FADV_DONTNEED"])
def test_the_file_is_read_from_the_disk_and_not_from_the_page_cache(method, tmp_path, monkeypatch):
    real = os.open

    def refusing(path, flags, *rest, **options):
        if flags & os.O_DIRECT and method != "O_DIRECT":
            raise OSError(errno.EINVAL, "Invalid argument")
        return real(path, flags, *rest, **options)

    monkeypatch.setattr(os, "open", refusing)
    before, result = bytes_from_the_device(), use_home(tmp_path)
    if result["file_system"] not in ("ext4", "xfs", "overlay"):
        pytest.skip(f"{result['file_system']} does not count what it reads from a device")

    assert result["cold_read_by"] == method
    assert bytes_from_the_device() - before >= result["read"]["amount"] > MEBIBYTE


def test_a_class_takes_at_most_half_of_a_file_system_that_it_shares(tmp_path, monkeypatch):
    blocks = 200 * 2 * 64
    space = os.statvfs_result((4096, 4096, 100 * blocks, blocks, blocks, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: space)

    assert use_home(tmp_path, claim_bytes=1 << 30)["bytes"] <= 64 * 4096


def test_each_step_ends_when_its_time_is_up(tmp_path):
    result = use_home(tmp_path, 64 * MEBIBYTE, seconds=0)

    assert (result["write"]["amount"], result["small files"]["amount"]) == (MEBIBYTE, 20)


def flip_a_bit(arguments, moved):
    arguments[1][0][0] ^= 1
    return moved


@pytest.mark.parametrize("damage", [flip_a_bit, lambda arguments, moved: 0])
def test_a_file_that_reads_back_differently_fails(damage, tmp_path, monkeypatch):
    spy_on(monkeypatch, "readv", damage)

    with pytest.raises(PayloadError, match="read back differently"):
        use_home(tmp_path)
    assert os.listdir(tmp_path) == []


@pytest.fixture
def data(tmp_path):
    (tmp_path / "images").mkdir()
    for name in ("train.bin", "test.bin"):
        (tmp_path / name).write_bytes(os.urandom(2 * MEBIBYTE + 17))
    for number in range(10):
        (tmp_path / "images" / f"{number}.png").write_bytes(b"x" * 5000)
    (tmp_path / "images" / "circle").symlink_to(tmp_path)
    (tmp_path / "images" / "dangling").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    return tmp_path


@pytest.mark.parametrize("student", range(4))
def test_each_student_reads_the_data_set_once_from_a_place_of_their_own(student, data, monkeypatch):
    starts = spy_on(monkeypatch, "lseek")
    result = read_data(data, student=student)

    assert (result["files"], result["small files"]["amount"]) == (12, 10)
    assert result["bytes"] == 2 * (2 * MEBIBYTE + 17) + 10 * 5000
    assert starts[10] == student % 2 * MEBIBYTE
    assert not result["is_read_only"]


def test_the_data_set_is_read_within_the_cap(data, monkeypatch):
    read = spy_on(monkeypatch, "readv")

    assert 48 << 10 < read_data(data, 64 << 10)["bytes"] == sum(read) <= 64 << 10


def test_the_listing_changes_with_a_files_size_and_not_with_snapshots(data):
    before = read_data(data)["listing"]
    (data / ".snapshot").mkdir()
    assert read_data(data)["listing"] == before

    (data / "images" / "3.png").write_bytes(b"x")
    assert read_data(data)["listing"] != before


@pytest.mark.parametrize("name", ["", "absent"])
def test_an_empty_or_missing_data_set_fails(name, tmp_path):
    with pytest.raises(PayloadError) as failure:
        read_data(tmp_path / name)

    assert failure.value.cause == "data-set-unreadable"
