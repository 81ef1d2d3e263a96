import csv
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.ensemble import RandomForestClassifier

import riskcert
from riskcert.cli import main
from riskcert.tables.writing import csv_text

RNG = np.random.default_rng(0)
SIZE = RNG.normal(size=160).round(2)
TABLE = pd.DataFrame(
    {"size": SIZE, "Bought": np.where(SIZE > 0, "=yes", "no"), "town": RNG.choice(["Ulm", "Bonn"], 160)}
)
QUICK = ("--seed", 1, "--members", 4)


def run(*arguments, code=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def fit(folder, table, *options, code=0, **saving):
    table.to_csv(folder / "t.csv", index=False, **saving)
    return run("fit", folder / "t.csv", "--out", folder / "out", *QUICK, *options, code=code)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    printed = fit(folder, TABLE, "--target", "bought", "--json").stdout
    assert json.loads(printed) == json.loads((folder / "out" / "certificate.json").read_text())
    return folder


def test_predict_matches_columns_by_name(home, tmp_path):
    (tmp_path / "new.csv").write_text("note;Town;size\na;Oslo;1,5\nb;Ulm;-2\n")
    assert run("predict", home / "out", tmp_path / "new.csv").stdout == "Bought\n'=yes\nno\n"
    result = json.loads(
        run("predict", home / "out", tmp_path / "new.csv", "--predictor", "vote", "--json").stdout
    )
    bound = riskcert.read_certificate(home / "out").claim("vote").bound
    assert result == {"predictor": "vote", "bound": bound, "predictions": ["=yes", "no"]}


def test_predict_never_replaces_a_file(home, tmp_path):
    for code in (0, 2):
        run("predict", home / "out", home / "t.csv", "--out", tmp_path / "p.csv", code=code)
    assert len(pd.read_csv(tmp_path / "p.csv")) == len(TABLE)


def test_predict_names_a_missing_column(home, tmp_path):
    (tmp_path / "new.csv").write_text("town,sise\nUlm,1\n")
    assert "no column 'size'" in run("predict", home / "out", tmp_path / "new.csv", code=2).stderr


def test_labels_stay_text_in_csv():
    labels = ["=1+1", "@a", "-2+3", " +x", "-1", "+", "<=50K", "a,\nb", "\x1b[2J"]
    text = csv_text(["=name"], [[label] for label in labels])
    cells = [row[0] for row in csv.reader(io.StringIO(text))]
    assert cells == ["'=name", "'=1+1", "'@a", "'-2+3", "' +x", "-1", "+", "<=50K", "a,\nb", "\\x1b[2J"]


def test_verify_says_what_it_could_check(home, tmp_path):
    TABLE[["town", "size", "Bought"]].to_parquet(tmp_path / "t.parquet")
    for arguments, digest_checked in (
        ([home / "out" / "certificate.json"], False),
        ([home / "out"], False),
        ([home / "out", "--data", tmp_path / "t.parquet"], True),
    ):
        result = json.loads(run("verify", *arguments, "--json").stdout)
        assert any("data has the recorded digest" in line for line in result["checked"]) == digest_checked
    run("verify", home / "out", "--max-risk", 0.001, code=1)
    assert (
        "folder" in run("verify", home / "out" / "certificate.json", "--data", home / "t.csv", code=2).stderr
    )


@pytest.mark.parametrize(
    "other", [TABLE[:-1], TABLE[::-1], TABLE.assign(size=-SIZE), TABLE[["size", "town"]]]
)
def test_verify_fails_on_other_data(home, tmp_path, other):
    other.to_csv(tmp_path / "t.csv", index=False)
    result = run("verify", home / "out", "--data", tmp_path / "t.csv", "--json", code=1)
    assert "other data" in result.stderr and json.loads(result.stdout)["verified"] is False


def test_verify_fails_on_a_changed_file(home, tmp_path):
    copy = shutil.copytree(home / "out", tmp_path / "out")
    (copy / "table.json").write_text((copy / "table.json").read_text().replace("=yes", "maybe"))
    assert "table.json was changed" in run("verify", copy, code=1).stderr


def test_a_file_saved_another_way_gives_the_same_certificate(home, tmp_path):
    text = TABLE.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (tmp_path / "t.csv").write_text(f"\ufeffSales\r\n\r\n{text}", encoding="utf-8", newline="")
    result = run("fit", tmp_path / "t.csv", "--target", "Bought", "--out", tmp_path / "o", *QUICK, "--json")
    ours, clean = json.loads(result.stdout), json.loads((home / "out" / "certificate.json").read_text())
    assert (ours["claims"], ours["data"]) == (clean["claims"], clean["data"])
    assert "Skipped 1 title" in result.stderr


def test_a_file_without_a_header_may_lack_its_target_later(tmp_path):
    fit(tmp_path, TABLE[:60], "--target", 2, "--no-header", header=False)
    run("verify", tmp_path / "out", "--data", tmp_path / "t.csv")
    for text in ("2,Ulm\n-2,Ulm\n", "2,no,Ulm\n-2,no,Ulm\n"):
        (tmp_path / "new.csv").write_text(text)
        assert run("predict", tmp_path / "out", tmp_path / "new.csv").stdout == "2\n'=yes\nno\n"


def test_max_risk_fails_but_keeps_the_result(tmp_path):
    table = TABLE.assign(shop=np.arange(160) // 4)
    result = fit(
        tmp_path, table, "--target", "size", "--within", 1, "--group", "shop", "--max-risk", 0.01, code=1
    )
    assert "above --max-risk" in result.stderr and "bound groups" in result.stdout
    run("verify", tmp_path / "out", "--data", tmp_path / "t.csv")


def test_a_checkpoint_keeps_the_seed_and_the_learners(tmp_path, monkeypatch):
    TABLE[:60].to_csv(tmp_path / "t.csv", index=False)
    command = ("fit", tmp_path / "t.csv", "--target", "Bought", "--checkpoint", tmp_path / "kept", "--json")
    first = run(*command, "--out", tmp_path / "first").stdout
    monkeypatch.delattr("riskcert.tables.certify.fit_learners")
    assert run(*command, "--out", tmp_path / "second").stdout == first


def test_top_k_predicts_k_labels(tmp_path):
    table = TABLE[:90].assign(Bought=np.digitize(SIZE[:90], [-0.4, 0.4]))
    fit(tmp_path, table, "--target", "Bought", "--top-k", 2)
    answers = pd.read_csv(io.StringIO(run("predict", tmp_path / "out", tmp_path / "t.csv").stdout))
    assert list(answers) == ["Bought 1", "Bought 2"]
    assert answers.eq(table["Bought"], axis=0).any(axis=1).mean() > 0.95


def test_costs_by_label(tmp_path):
    (tmp_path / "costs.csv").write_text("true,no,=yes\nno,0,0.25\n=yes,1,0\n")
    result = fit(tmp_path, TABLE[:60], "--target", "Bought", "--costs", tmp_path / "costs.csv", "--json")
    assert json.loads(result.stdout)["loss"]["settings"]["costs"] == [[0, 1], [0.25, 0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--target"),
        (["--target", "bougt"], "Did you mean 'Bought'"),
        (["--target", "size"], "--within"),
        (["--target", "Bought", "--delta", 0], "--delta"),
        (["--target", "Bought", "--prior-share", 0], "data-free"),
        (["--target", "Bought", "--epochs", 3], "--epochs"),
        (["--target", "Bought", "--group", "Bought"], "both"),
        (["--target", "Bought", "--group", "town", "--per-class"], "don't combine"),
    ],
)
def test_bad_input_leaves_nothing(tmp_path, options, message):
    assert message in fit(tmp_path, TABLE, *options, code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_an_occupied_folder_is_left_alone(home):
    before = (home / "out" / "certificate.json").read_bytes()
    assert "already exists" in fit(home, TABLE, "--target", "Bought", code=2).stderr
    assert (home / "out" / "certificate.json").read_bytes() == before


def test_arrays(tmp_path):
    x = np.random.default_rng(1).normal(size=(330, 3)).astype(np.float32)
    y, file = 5 * (x[:, 0] > 0), tmp_path / "d.npz"
    np.savez(file, x_train=x[:300], y_train=y[:300], x_test=x[300:])
    assert "for tables" in run("fit", file, "--target", "y", "--out", tmp_path / "out", code=2).stderr
    run("fit", file, "--out", tmp_path / "out", *QUICK)
    run("verify", tmp_path / "out", "--data", file)
    for options, labels in (([], y[300:]), (["--part", "train"], y[:300])):
        answers = json.loads(run("predict", tmp_path / "out", file, "--json", *options).stdout)["predictions"]
        assert np.mean(answers == labels) > 0.8


def test_a_saved_forest(home, tmp_path):
    data = TABLE[["size"]], TABLE["Bought"]
    forest = riskcert.certify_forest(RandomForestClassifier(5, random_state=0).fit(*data), data)
    forest.save(tmp_path / "out")
    run("verify", tmp_path / "out", "--data", home / "t.csv")
    result = json.loads(run("predict", tmp_path / "out", home / "t.csv", "--json").stdout)
    assert result["predictions"] == list(forest.predict(data[0]))


def test_a_holdout_result_verifies_but_has_no_model(tmp_path):
    file, out = tmp_path / "t.csv", tmp_path / "out"
    TABLE.assign(said="no").to_csv(file, index=False)
    run("holdout", file, "--target", "Bought", "--prediction", "said", "--out", out)
    run("verify", out, "--data", file)
    assert "not the model" in run("predict", out, file, code=2).stderr
