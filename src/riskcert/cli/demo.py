"""`riskcert demo`."""

import tempfile
from pathlib import Path

import click
lazy from sklearn.datasets import load_digits
lazy from sklearn.model_selection import train_test_split

from riskcert.cli.options import delta_option, json_option, max_risk_option, print_certificate
from riskcert.outputs import require_free_folder
lazy from riskcert.certificate.summary import bullets, percent, printable
lazy from riskcert.stored import load, verify
lazy from riskcert.tables.estimator import CertifiedClassifier

_FUTURE_ROWS = 200


@click.command("demo")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Keep the result in this folder.")
@click.option("--seed", type=int, help="Fixes every random choice.  [default: fresh, and recorded]")
@delta_option
@max_risk_option
@json_option
def command(out: Path | None, seed: int | None, delta: str, max_risk: float | None, as_json: bool) -> None:
    """Fit, save, verify and predict, on scikit-learn's digits."""
    if out is not None:
        require_free_folder(out)

    digits = load_digits(return_X_y=True, as_frame=True)
    x, x_new, y, y_new = train_test_split(*digits, test_size=_FUTURE_ROWS, random_state=0)
    if not as_json:
        click.echo(f"Fitting and certifying a classifier on {len(x):,} handwritten digits.\n")
    model = CertifiedClassifier(delta=delta, seed=seed).fit(x, y)
    with tempfile.TemporaryDirectory() as scratch:
        folder = out or Path(scratch) / "digits"
        model.save(folder)
        report = verify(folder, (x, y))
        errors = int((load(folder).predict(x_new) != y_new).sum())
    lines = [
        *bullets("Saved it, and verified the folder against the data", report.checked),
        "",
        f"Loaded again, it errs on {errors} of {_FUTURE_ROWS} new digits ({errors / _FUTURE_ROWS:.1%}). "
        f"The bound on its true error is {percent(report.bound)}.",
        f"Saved to {printable(out)}" if out else "Next: riskcert fit DATA --target COLUMN --out DIR",
    ]
    print_certificate(model.certificate_, as_json, max_risk, "\n".join(lines))
