"""A new posterior family, or a new rule, is one file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import riskcert

FAMILY = '''
import math
from riskcert.neural.distribution import Distribution
from riskcert.neural.families.factor import Elementwise

class WideFactor(Elementwise):
    """A normal of variance 2."""
    kind, variance = "wide", 2.0
    standard = staticmethod(lambda normal: normal() + normal())
    log_standard = staticmethod(lambda values: -values.square() / 4 - math.log(4 * math.pi) / 2)
    divergence = staticmethod(lambda shift, log: shift.square() / 4 + (2 * log).expm1() / 2 - log)

class Wide(Distribution):
    family = WideFactor
'''
USE_OF_THE_FAMILY = """
import riskcert
from riskcert.neural.families.wide import Wide
from toy_problems import trained_pair

posterior, prior, data = trained_pair(family=Wide)
claims = ["ensemble", "posterior"]
riskcert.derandomize(posterior, prior, data, members=2, predictors=claims, draws=2000).save("out")
assert type(riskcert.load("out").posterior) is Wide
assert riskcert.verify("out", data).bound < 0.5
"""
RULE = """
import math
from riskcert.bounds.step import Proved, Step

class Hoeffding(Step, frozen=True, kw_only=True, tag="hoeffding"):
    errors: int
    m: int

    def apply(self, before):
        mean = self.errors / self.m
        return Proved("holdout", mean, mean, mean + math.sqrt(self.confidence_cost / 2 / self.m))
"""


def run_with(file, source, arguments, folder):
    package = shutil.copytree(Path(riskcert.__file__).parent, folder / "riskcert")
    (package / file).write_text(source)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(Path(__file__).parent)])}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_new_family_trains_samples_saves_and_verifies(tmp_path):
    run_with("neural/families/wide.py", FAMILY, ["-c", USE_OF_THE_FAMILY], tmp_path)


def test_a_new_rule_reaches_the_command_line(tmp_path):
    arguments = ["-m", "riskcert", "bound", "hoeffding", "--errors", "10", "--m", "100", "--json"]
    assert "0.222387" in run_with("bounds/rules/hoeffding.py", RULE, arguments, tmp_path)
