"""A result appears whole or not at all, whenever the process dies or the disk fills."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
from certificate_samples import SavedBytes, holdout_certificate

from riskcert import RiskcertError, read_certificate
from riskcert.certificate.folder import StoredFiles
from riskcert.outputs import write_file, write_folder

# Each forked child dies without any cleaning up, one line of outputs.py later than the last.
DYING_AT_EVERY_LINE = """
import itertools, os, sys
from pathlib import Path
from certificate_samples import SavedBytes, holdout_certificate
from riskcert import outputs

saved = SavedBytes(holdout_certificate())
for last in itertools.count():
    folder = Path(sys.argv[1], str(last))
    folder.mkdir()
    (folder / "labels.csv").write_bytes(b"earlier")
    if os.fork() == 0:
        lines = itertools.count()

        def trace(frame, event, arg):
            if frame.f_code.co_filename == outputs.__file__:
                if event == "line" and next(lines) == last:
                    os._exit(9)
                return trace

        sys.settrace(trace)
        saved.save(folder / "out")
        outputs.write_file(folder / "labels.csv", b"later", replace=True)
        outputs.write_file(folder / "new.txt", b"new")
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    if status != 9:
        sys.exit(status)
"""


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def passes_digests(folder):
    try:
        return bool(StoredFiles(folder, read_certificate(folder)))
    except RiskcertError:
        return False


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_at_any_line_leaves_each_output_whole_or_absent(tmp_path):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent), "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", DYING_AT_EVERY_LINE, tmp_path], env=environment, check=True)
    runs = sorted(tmp_path.iterdir(), key=lambda run: int(run.name))
    whole = contents(runs[-1] / "out")
    assert passes_digests(runs[-1] / "out")
    half_written = 0
    for run in runs:
        assert (run / "labels.csv").read_bytes() in (b"earlier", b"later")
        assert not (run / "new.txt").exists() or (run / "new.txt").read_bytes() == b"new"
        assert not (run / "out").exists() or contents(run / "out") == whole
        for leftover in run.glob(".riskcert-partial-*"):
            assert passes_digests(leftover) == (contents(leftover) == whole)
            half_written += contents(leftover) != whole
    assert half_written > 10


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("write", "files_that_fit"),
    [
        *[(lambda folder: SavedBytes(holdout_certificate()).save(folder / "out"), fit) for fit in range(3)],
        (lambda folder: write_file(folder / "new.txt", b"new"), 0),
        (lambda folder: write_file(folder / "labels.csv", b"later", replace=True), 0),
    ],
)
def test_a_full_disk_or_ctrl_c_changes_nothing(tmp_path, monkeypatch, fault, write, files_that_fit):
    (tmp_path / "labels.csv").write_bytes(b"earlier")
    before, room = contents(tmp_path), iter(range(files_that_fit))

    def fsync(descriptor):
        if next(room, None) is None:
            raise fault

    monkeypatch.setattr(os, "fsync", fsync)
    full = isinstance(fault, OSError)
    with pytest.raises(RiskcertError, match="No space left") if full else pytest.raises(KeyboardInterrupt):
        write(tmp_path)
    assert contents(tmp_path) == before


def test_earlier_output_is_never_replaced(tmp_path):
    write_folder(tmp_path / "deep" / "out", {"a": b"first"})
    before = contents(tmp_path)
    for target in ("deep/out", "deep/out/a", "deep/out/a/inside"):
        with pytest.raises(RiskcertError):
            write_folder(tmp_path / target, {"a": b"second"})
        with pytest.raises(RiskcertError):
            write_file(tmp_path / target, b"second")
    assert contents(tmp_path) == before


def test_an_empty_folder_is_free(tmp_path):
    write_folder(tmp_path, {"a": b"first"})
    assert contents(tmp_path) == {Path("a"): b"first"}


@pytest.mark.parametrize("folder", [True, False])
def test_output_that_appears_during_the_write_is_kept(tmp_path, monkeypatch, folder):
    rival = tmp_path / "out" / "a"
    rival.parent.mkdir()
    monkeypatch.setattr(os, "fsync", lambda descriptor: rival.write_bytes(b"rival"))
    with pytest.raises(RiskcertError, match="Can't write"):
        write_folder(rival.parent, {"a": b"ours"}) if folder else write_file(rival, b"ours")
    assert contents(tmp_path) == {Path("out"): False, Path("out/a"): b"rival"}
