"""Input past a limit is refused before the work that it asks for, and nothing outside a folder is read."""

import hashlib
import json
import os
import subprocess
import sys

import pytest

import riskcert
from riskcert import RiskcertError, VerificationError
from riskcert.bounds import binomial
from riskcert.certificate.folder import MOST_FOLDER_BYTES
from riskcert.certificate.reading import MOST_JSON_BYTES, MOST_VALUES


def relist(folder, files):
    document = json.loads((folder / "certificate.json").read_bytes())
    document["files"] = files(document["files"])
    (folder / "certificate.json").write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("certificate.json", MOST_JSON_BYTES),
        ("predictor.json", MOST_JSON_BYTES),
        ("weights.safetensors", MOST_FOLDER_BYTES),
    ],
)
def test_a_file_over_its_limit_is_not_read(folder, name, limit):
    os.truncate(folder / name, limit + 1)
    with pytest.raises(VerificationError, match=f"{name} is larger than the limit"):
        riskcert.verify(folder)


def test_a_flood_of_tiny_values_is_not_parsed(written):
    with pytest.raises(VerificationError, match="limit of 2,000,000 values"):
        riskcert.verify(written(b'{"format": 1, "claims": [' + b"{}," * MOST_VALUES + b"{}]}"))


@pytest.mark.parametrize("depth", [30, 900, 500_000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_deep_nesting_is_refused(document, written, depth, opening, closing):
    document["loss"]["settings"] = {"costs": "HERE"}
    content = json.dumps(document).replace('"HERE"', opening * depth + "0" + closing * depth)
    with pytest.raises(VerificationError, match="malformed"):
        riskcert.verify(written(content.encode()))


def many_large_steps(document):
    document["data"] |= {"rows": 10**10, "units": 10**10, "prior_units": 0}
    document["claims"][8]["steps"][0] |= {"m": 10**10, "errors": 5 * 10**9}
    document["claims"] = document["claims"][8:9] * 1000


def intricate_shares(document):
    claim = document["claims"][8]
    steps = [claim["steps"][0] | {"id": str(i), "delta": f"1/{10**190 + i}"} for i in range(50)]
    document["claims"] = [claim | {"steps": [step]} for step in steps]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda document: document.update(claims=document["claims"][8:9] * 10_001), "number of claims"),
        (lambda document: document["data"].update(rows=10**10 + 1), "data.rows"),
        (lambda document: document["members"].update(count=100_001), "number of members"),
        (lambda document: document["claims"][2]["steps"][0].update(draws=10**12 + 1), "draws"),
        (many_large_steps, "too many steps"),
        (intricate_shares, "intricate"),
    ],
)
def test_counts_past_their_limits_are_refused_before_any_tail_is_summed(
    document, written, monkeypatch, edit, message
):
    edit(document)
    monkeypatch.setattr(binomial, "_log_tail", lambda *arguments: pytest.fail("A tail was summed."))
    with pytest.raises(VerificationError, match=message):
        riskcert.verify(written(document))


def test_too_many_files(folder):
    relist(folder, lambda files: {f"file{index}": "" for index in range(65)})
    with pytest.raises(VerificationError, match="more than 64 files"):
        riskcert.verify(folder)


@pytest.mark.parametrize(
    "name", ["../outside", "{outside}", "..", "sub/../../outside", "..\\outside", "a\0", ""]
)
def test_a_listed_name_cannot_leave_the_folder(folder, name):
    outside = folder.parent / "outside"
    outside.write_bytes(b"private")
    relist(
        folder, lambda files: files | {name.format(outside=outside): hashlib.sha256(b"private").hexdigest()}
    )
    with pytest.raises(VerificationError, match="not the name of a file inside the folder"):
        riskcert.verify(folder)


@pytest.mark.parametrize("name", ["certificate.json", "weights.safetensors"])
@pytest.mark.parametrize("kind", ["link", "pipe", "folder"])
def test_only_plain_files_are_read(folder, name, kind):
    path = folder / name
    outside = path.rename(folder.parent / "outside")
    {"link": lambda: path.symlink_to(outside), "pipe": lambda: os.mkfifo(path), "folder": path.mkdir}[kind]()
    with pytest.raises(VerificationError, match=f"{name} is a link or a special file"):
        riskcert.verify(folder)


@pytest.mark.parametrize("open_folder", [riskcert.verify, riskcert.load])
def test_changed_missing_unlisted_and_unknown_files_are_named(folder, open_folder):
    with pytest.raises(VerificationError, match="Unknown kind of predictor 'bytes'"):
        open_folder(folder)
    (folder / "weights.safetensors").write_bytes(b"some weightz")
    with pytest.raises(VerificationError, match=r"weights\.safetensors was changed"):
        open_folder(folder)
    (folder / "weights.safetensors").unlink()
    with pytest.raises(VerificationError, match=r"Can't read .*weights\.safetensors"):
        open_folder(folder)
    (folder / "other").write_bytes(b"")
    relist(folder, lambda files: {"other": hashlib.sha256(b"").hexdigest()})
    with pytest.raises(VerificationError, match=r"no digest for predictor\.json"):
        open_folder(folder)


def test_a_folder_stripped_of_its_digests_is_only_a_lone_certificate(folder):
    relist(folder, lambda files: {})
    assert "no predictor was given" in " ".join(riskcert.verify(folder).unchecked)
    with pytest.raises(RiskcertError, match="certificate alone"):
        riskcert.load(folder)


def test_checking_and_reporting_import_nothing_heavy(document, written):
    script = (
        "import sys, riskcert; riskcert.verify(sys.argv[1]).certificate._repr_html_();"
        "sys.exit(', '.join({'torch', 'pandas', 'sklearn', 'scipy'} & set(sys.modules)) or None)"
    )
    subprocess.run([sys.executable, "-c", script, written(document)], check=True)
