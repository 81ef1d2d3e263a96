"""The package installs and works outside the checkout, and starts without its heavy libraries."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(source):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", source.parent, source)
    return next(source.parent.glob("riskcert-*.whl"))


def git_url(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "core.hooksPath=none"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_does_the_main_job(package, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(*PIP, "install", *OFFLINE, "--target", site, package(source))
    assert (site / "riskcert" / "py.typed").exists()
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", "import riskcert; print(riskcert.__file__)", **there).startswith(
        str(site)
    )
    (tmp_path / "rows.csv").write_text(
        "x,y\n" + "".join(f"{i % 50},{'ab'[i % 50 > 20]}\n" for i in range(150))
    )
    command = site / "bin" / "riskcert"
    run(command, "fit", "rows.csv", "--target", "y", "--out", "out", "--max-risk", "0.4", **there)
    assert json.loads(run(command, "verify", "out", "--data", "rows.csv", "--json", **there))["verified"]
    run(command, "report", "out", **there)


def test_help_calculators_and_a_lone_certificate_load_no_learning_library():
    program = f"""
import sys
from riskcert.cli import main
lone = {str(ROOT / "tests" / "stored" / "ensemble" / "certificate.json")!r}
for arguments in (["--help"], ["bound", "holdout", "--errors", "1", "--m", "9"], ["verify", lone]):
    assert not main(arguments, standalone_mode=False)
print(sorted({{"torch", "sklearn", "pandas"}} & sys.modules.keys()))
"""
    assert run(sys.executable, "-c", program).endswith("[]\n")
