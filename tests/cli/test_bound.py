import json
import math
from fractions import Fraction

import msgspec
import pytest
from click.testing import CliRunner

from riskcert.bounds import binomial_upper, kl_upper, log_xi
from riskcert.bounds.rules import known_rules
from riskcert.bounds.rules.recursive import Recursive, Stage
from riskcert.bounds.step import Proved, Step
from riskcert.cli import main


def run(line):
    return CliRunner().invoke(main, ["bound", *line.split()])


def result_of(line):
    return json.loads(run(f"{line} --json").stdout)


@pytest.mark.parametrize(
    ("line", "expected", "digits"),
    [
        ("holdout --errors 0 --m 1000 --delta 5e-8", 0.016670722, 9),
        ("holdout --errors 0 --m 1000 --delta 5e-6 --choices 100", 0.016670722, 9),
        ("single-draw --errors 1500 --m 60000 --log-ratio 1400", 0.074589, 6),
        ("ensemble-transfer --bound 0.03 --members 32 --delta 1/100", 0.158, 3),
        ("vote-first-order --bound 0.125", 0.25, 12),
        (
            "pac-bayes-kl --empirical 0.1 --kl 3 --m 100",
            kl_upper(0.1, (3 + math.log(13.20996 * 20)) / 100),
            6,
        ),
        (
            "vote-tandem --rate .01 --kl 1 --m 900 --members 9 --out-of-bag",
            4 * kl_upper(0.01, (2 + math.log(60 * 20)) / 900),
            9,
        ),
        ('blocks --histogram {"0":50} --levels 4 --size 4 --draws 50 --stake 1', 20 ** (1 / 50) - 1, 9),
    ],
)
def test_known_values(line, expected, digits):
    assert result_of(line)["bound"] == pytest.approx(expected, abs=10**-digits)
    assert float(run(line).stdout.split()[0]) == result_of(line)["bound"]


def test_a_chain_splits_delta_among_the_steps_that_can_fail():
    result = result_of(
        "pairs --of ensemble --errors 20 --draws 1e3 "
        "ensemble-direct --members 8 --mean-log-ratio -1 --m 500 vote-first-order"
    )
    expected = 2 * kl_upper(binomial_upper(20, 1000, 0.025), (-1 + log_xi(500) + math.log(40)) / 500)
    assert (result["predictor"], result["delta"], result["bound"]) == (
        "vote",
        "1/20",
        pytest.approx(expected),
    )


def test_nested_facts_are_json():
    stages = [Stage(900, 2.0, 5000, [400]), Stage(500, 1.0, 5000, [4800, 300, 100])]
    step = Recursive(delta=Fraction(1, 20), stages=stages, gamma=0.5, sampling_share=Fraction(1, 10))
    text = msgspec.json.encode(stages).decode()
    assert (
        result_of(f"recursive --stages {text} --gamma .5 --sampling-share .1")["bound"]
        == step.apply(None).bound
    )


def test_a_vacuous_bound_is_called_vacuous():
    assert "vacuous" in run("pac-bayes-kl --empirical 0.597 --kl 285000 --m 100").stdout


def test_every_rule_is_offered_and_a_new_one_needs_no_change_here(monkeypatch):
    class Tripled(Step, frozen=True, kw_only=True, tag="tripled"):
        some_rate: float

        def apply(self, before):
            return Proved("single", 0, 0, 3 * self.some_rate)

    monkeypatch.setitem(known_rules(), "tripled", Tripled)
    assert result_of("tripled --some-rate 0.25")["bound"] == 0.75
    for rule in known_rules():
        assert rule in run("--help").stdout and run(f"{rule} --help").exit_code == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nonsense", "nonsense"),
        ("holdout --errors 3", "--m"),
        ("holdout --errors 11 --m 10", "errors"),
        ("holdout --errors 1.5 --m 10", "--errors"),
        ("holdout --errors 1 --m 10 --delta 0", "--delta"),
        ("holdout --errors 1 --m 10 --choices 0", "--choices"),
        ("holdout --errors 1 --m 10 --bound 0.1", "first step"),
        ("pac-bayes-kl --kl 1 --m 10", "--empirical"),
        ("pac-bayes-kl --empirical nan --kl 1 --m 10", "--empirical"),
        ("pac-bayes-kl --empirical 0.1 --kl inf --m 10", "kl must"),
        ("ensemble-direct --empirical 0.1 --members 2 --mean-log-ratio 1 --m 0", "m must"),
        ("pairs --errors 1 --draws 9 --delta .6 pac-bayes-kl --kl 1 --m 9 --delta .6", "add up"),
        ("pairs --errors 1 --draws 9 pac-bayes-kl --kl 1 --m 9 --empirical 0", "first rule"),
        (
            "pac-bayes-kl --empirical 0.1 --kl 1 --m 99 vote-first-order",
            "must follow a bound on the ensemble",
        ),
        ("vote-tandem --rate 0.1 --kl 9 --m 99 --members 3", "kl must"),
        ("blocks --histogram [ --levels 1 --size 1 --draws 1 --stake 1", "--histogram"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(line, message):
    result = run(line)
    assert result.exit_code == 2 and message in result.stderr and not result.stdout
