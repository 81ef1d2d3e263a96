import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.stats import beta

from riskcert.bounds import kl_upper
from riskcert.cli import main

PLAIN = "holdout rows.csv --target truth --prediction said"


def run(line):
    return CliRunner().invoke(main, line.split())


def bound(line):
    return json.loads(run(f"{line} --json").stdout)["claims"][0]["bound"]


def binomial(errors, rows=200):
    return pytest.approx(beta.isf(0.05, errors + 1, rows - errors))


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    """The first 10 of 200 rows are wrong: an `a` taken for `b`, and off by 2."""
    monkeypatch.chdir(tmp_path)
    truth = np.array(["a"] * 100 + ["b"] * 60 + ["c"] * 40)
    wrong = np.arange(200) < 10
    frame = pd.DataFrame({"truth": truth, "said": np.where(wrong, "b", truth), "site": np.arange(200) // 10})
    frame = frame.assign(value=np.arange(200), guess=np.arange(200) + 2.0 * wrong)
    frame = frame.assign(**{f"p_{label}": 2.0 * (frame.said == label) + (truth == label) for label in "cab"})
    frame.to_csv("rows.csv", index=False)
    return frame


def test_the_bound_is_clopper_pearson_and_the_summary_says_so_in_words():
    assert bound(PLAIN) == binomial(10)
    assert "With probability 95%" in run(PLAIN).stdout


def test_max_risk_sets_the_exit_code_and_the_json_is_still_printed():
    assert run(f"{PLAIN} --max-risk 0.09").exit_code == 0
    result = run(f"{PLAIN} --max-risk 0.08 --json")
    assert result.exit_code == 1 and json.loads(result.stdout)["delta"] == "1/20"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--target TRUTH --scores p_", binomial(10)),
        ("--target truth --scores p_ --top-k 2", binomial(0)),
        ("--target value --prediction guess", binomial(10)),
        ("--target value --prediction guess --within 1.5", binomial(10)),
        ("--target value --prediction guess --clip 4", pytest.approx(kl_upper(0.025, math.log(20) / 200))),
        (
            "--target truth --prediction said --costs costs.csv",
            pytest.approx(kl_upper(0.0125, math.log(20) / 200)),
        ),
        ("--target truth --scores p_ --costs costs.csv", pytest.approx(kl_upper(0.0125, math.log(20) / 200))),
        ("--target truth --prediction said --group site", pytest.approx(kl_upper(0.05, math.log(20) / 20))),
        ("--target truth --prediction said --per-class --delta 0.1", binomial(10)),
    ],
)
def test_each_option_gives_its_bound_and_verifies_against_its_file_only(options, expected, rows):
    Path("costs.csv").write_text("true,d,c,b,a\nb,1,1,0,1\na,1,1,0.25,0\nc,1,0,1,1\nd,0,1,1,1\n")
    assert bound(f"holdout rows.csv {options} --out out") == expected
    assert "recounted" in run("verify out --data rows.csv").stdout
    rows[1:].to_csv("other.csv", index=False)
    assert run("verify out --data other.csv").exit_code == 1


def test_a_file_is_read_again_as_it_was_read_first(rows):
    rows.to_csv("odd.csv", sep=";", decimal=",", header=False, index=False)
    assert bound("holdout odd.csv --no-header --target 4 --prediction 5 --within 1 --out out") == binomial(10)
    assert "recounted" in run("verify out --data odd.csv").stdout


def test_a_missing_prediction_is_a_mistake_and_is_reported(rows):
    rows.assign(said=rows.said.mask(rows.index >= 197)).to_csv("rows.csv", index=False)
    assert bound(PLAIN) == binomial(13)
    assert "3 row(s) without a usable prediction" in run(PLAIN).stdout


def test_an_occupied_folder_is_left_alone():
    run(f"{PLAIN} --out out")
    before = Path("out/certificate.json").read_bytes()
    assert run(f"{PLAIN} --delta 0.5 --out out").exit_code == 2
    assert Path("out/certificate.json").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target truth", "--prediction"),
        ("--target truth --prediction sad", "Did you mean 'said'"),
        ("--target truth --prediction Truth", "both"),
        ("--target truth --prediction site", "no label in common"),
        ("--target truth --prediction said --top-k 2", "--scores"),
        ("--target truth --scores q_", "--scores"),
        ("--target truth --prediction said --within 1", "number"),
        ("--target truth --prediction said --delta 0", "delta"),
        ("--target truth --prediction said --group site --per-class", "combine"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(options, message):
    result = run(f"holdout rows.csv {options} --out out")
    assert result.exit_code == 2 and message in result.stderr and not Path("out").exists()
