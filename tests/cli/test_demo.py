import json

from click.testing import CliRunner

import riskcert
from riskcert.cli import main


def test_the_demo_leaves_a_useful_certificate_that_verifies(tmp_path):
    result = CliRunner().invoke(main, ["demo", "--seed", "0", "--out", str(tmp_path / "out"), "--json"])
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["claims"][0]["bound"] == riskcert.verify(tmp_path / "out").bound < 0.06
