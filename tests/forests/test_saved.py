import hashlib
import json

import msgspec
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from click.testing import CliRunner
from sklearn.ensemble import RandomForestClassifier

import riskcert
from riskcert import RiskcertError, VerificationError
from riskcert.certificate.issuing import make_claim
from riskcert.cli import main
from riskcert.forests import trees


def forge(folder, name, content):
    """Change a file, and its digest with it."""
    (folder / name).write_bytes(content)
    certificate = json.loads((folder / "certificate.json").read_text())
    certificate["files"][name] = hashlib.sha256(content).hexdigest()
    (folder / "certificate.json").write_text(json.dumps(certificate))


def forge_array(folder, name, change):
    arrays = safetensors.numpy.load_file(folder / "forest.safetensors")
    arrays[name] = np.ascontiguousarray(change(arrays[name].copy()))
    forge(folder, "forest.safetensors", safetensors.numpy.save(arrays))


def forge_fact(folder, rule, name, change):
    """Change a fact, and its bound with it."""
    certificate = riskcert.read_certificate(folder)
    claims = list(certificate.claims)
    at = [claim.steps[0].rule for claim in claims].index(rule)
    first, *rest = claims[at].steps
    claims[at] = make_claim([msgspec.structs.replace(first, **{name: change(getattr(first, name))}), *rest])
    (folder / "certificate.json").write_bytes(msgspec.structs.replace(certificate, claims=claims).to_json())


def first(value):
    def change(array):
        array.flat[0] = value
        return array

    return change


def test_a_loaded_forest_predicts_alike_and_verifies(folder, forest, table):
    issued, loaded = riskcert.certify_forest(forest, table), riskcert.load(folder)
    assert loaded.bounds == issued.bounds
    for rule in issued.bounds:
        assert np.array_equal(loaded.predict(-table[0], rule), issued.predict(-table[0], rule))
    assert "recounted" in str(riskcert.verify(folder, table))
    assert "recounted" not in str(riskcert.verify(folder))
    assert riskcert.verify(folder / "certificate.json").bound == issued.bound
    assert {file.suffix for file in folder.iterdir()} == {".json", ".safetensors"}


def test_other_data_fails(folder, table):
    x, y = table
    for data in [(x[::-1], y[::-1]), (x[1:], y[1:]), (x * (1 + 1e-6), y), (x, np.roll(y, 1))]:
        with pytest.raises(VerificationError, match="not the data"):
            riskcert.verify(folder, data)


@pytest.mark.parametrize(
    ("rule", "fact", "needs_data"),
    [
        ("vote-committee", "errors", True),
        ("vote-committee", "m", True),
        ("vote-tandem", "rate", True),
        ("vote-plurality", "rate", True),
        ("finite-posterior", "rate", True),
        ("vote-tandem", "kl", False),
        ("finite-posterior", "kl", False),
    ],
)
def test_a_changed_fact_fails_even_with_its_bound_redone(rule, fact, needs_data, folder, table):
    forge_fact(folder, rule, fact, lambda value: value - 1 if isinstance(value, int) else value * 0.9999)
    with pytest.raises(VerificationError, match=f"(?i){fact}"):
        riskcert.verify(folder, table if needs_data else None)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("label", lambda a: (a + 1) % 3),
        ("unseen", lambda a: a | 255),
        ("weights", lambda a: np.roll(a, 1, 1)),
    ],
)
def test_changed_trees_bags_or_weights_fail_the_recount(name, change, folder, table):
    forge_array(folder, name, change)
    with pytest.raises(VerificationError):
        riskcert.verify(folder, table)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("left_child", first(0)),
        ("left_child", first(-7)),
        ("right_child", first(-1)),
        ("right_child", first(1)),
        ("right_child", first(2**31 - 1)),
        ("feature", first(4)),
        ("feature", first(-1)),
        ("label", first(3)),
        ("sizes", first(2**31 - 1)),
        ("sizes", first(0)),
        ("threshold", lambda a: a[:-1]),
        ("left_child", lambda a: a.astype(np.int64) + 2**32),
        ("unseen", lambda a: a[:, :-1]),
        ("weights", first(-1)),
        ("weights", first(2**62)),
        ("weights", lambda a: a * 0),
        ("weights", lambda a: a * 2),
        ("weights", lambda a: a.astype(float)),
    ],
)
def test_damaged_arrays_are_refused_before_any_tree_is_walked(name, change, folder):
    forge_array(folder, name, change)
    with pytest.raises(VerificationError):
        riskcert.load(folder)


@pytest.mark.parametrize(
    "change", [{"width": 1}, {"width": 2**40}, {"classes": ["a", "a", "b"]}, {"classes": []}]
)
def test_a_damaged_layout_is_refused(change, folder):
    manifest = json.loads((folder / "forest.json").read_text())
    manifest["layout"] |= change
    forge(folder, "forest.json", json.dumps(manifest).encode())
    with pytest.raises(VerificationError):
        riskcert.load(folder)


def test_a_tree_past_the_depth_limit_is_refused(folder, monkeypatch):
    monkeypatch.setattr(trees, "MOST_DEPTH", 3)
    with pytest.raises(RiskcertError, match="deeper"):
        riskcert.load(folder)


def test_the_command_line_predicts_and_verifies_from_a_file(table, tmp_path):
    frame = pd.DataFrame(table[0], columns=list("abcd")).round(3)
    y = pd.Series(table[1], name="kind")
    result = riskcert.certify_forest(RandomForestClassifier(4, random_state=0).fit(frame, y), (frame, y))
    result.save(tmp_path / "out")
    pd.concat([y, frame[list("dcba")]], axis=1).to_csv(tmp_path / "rows.csv", index=False)
    out, rows = str(tmp_path / "out"), str(tmp_path / "rows.csv")
    assert "recounted" in CliRunner().invoke(main, ["verify", out, "--data", rows]).stdout
    assert CliRunner().invoke(main, ["predict", out, rows]).stdout.split()[1:] == list(result.predict(frame))
