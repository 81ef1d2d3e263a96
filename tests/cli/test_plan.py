import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from riskcert.cli import main


def run(line):
    return CliRunner().invoke(main, line.split())


def test_the_rule_of_three():
    assert run("plan rows --error 0 --target 0.01").stdout.startswith("299 rows")


def test_the_planned_draws_reach_their_target_in_the_calculator():
    planned = json.loads(run("plan draws --error 0.02 --slack 0.0012 --delta 0.01 --json").stdout)
    errors = -(-planned["count"] // 50)
    reached = json.loads(
        run(f"bound pairs --errors {errors} --draws {planned['count']} --delta 0.01 --json").stdout
    )
    assert reached["bound"] == planned["bound"] <= 0.0212


@pytest.mark.parametrize(
    "line", ["rows --error 0.1", "rows --error nan --target 0.1", "cows --error 0 --slack 0.1"]
)
def test_bad_input_exits_with_2(line):
    result = run(f"plan {line}")
    assert result.exit_code == 2 and "Error" in result.stderr and not result.stdout


@pytest.mark.parametrize("line", ["plan members --error 0.1 --target 0.2", "bound holdout --errors 1 --m 9"])
def test_the_calculators_import_nothing_heavy(line):
    command = [sys.executable, "-X", "importtime", "-m", "riskcert", *line.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {entry.split("|")[-1].strip() for entry in log.splitlines()}
    assert "numpy" in imported and not imported & {"torch", "pandas", "sklearn", "scipy"}
