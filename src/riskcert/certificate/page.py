"""A certificate as HTML: a page to hand to a reviewer, and the same content for a notebook."""

import functools
import hashlib
from collections import Counter
from pathlib import Path

import jinja2
import msgspec

from riskcert.bounds.step import Step
from riskcert.certificate import charts, summary
from riskcert.certificate.arithmetic import check_arithmetic, distinct_steps
from riskcert.certificate.folder import StoredFiles
from riskcert.certificate.reading import read_certificate
from riskcert.certificate.records import Certificate, Claim
from riskcert.errors import RiskcertError
from riskcert.outputs import PathLike, write_file


def notebook_html(certificate: Certificate) -> str:
    """A fragment whose styles touch nothing around it."""
    return _render("report.html", certificate, files_checked=False)


def page_html(certificate: Certificate, *, files_checked: bool = False) -> str:
    """A whole page, with no script and nothing to fetch."""
    return _render("page.html", certificate, files_checked)


def write_report(path: PathLike, out: PathLike | None = None) -> Path:
    """Check a saved folder or lone certificate, write its page, and return where."""
    source = Path(path)
    certificate = read_certificate(source)
    files_checked = source.is_dir() and bool(StoredFiles(source, certificate))
    page = page_html(certificate, files_checked=files_checked).encode()
    target = Path(out or (source / "report.html" if source.is_dir() else source.with_suffix(".html")))
    if not _already_holds(target, page):
        if target.exists():
            raise RiskcertError(f"{target} already exists. Move it, or name another file with --out.")
        write_file(target, page)
    return target


def _already_holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


def _render(template: str, certificate: Certificate, files_checked: bool) -> str:
    check_arithmetic(certificate)
    steps = distinct_steps(certificate)
    members = certificate.members
    return (
        _environment()
        .get_template(template)
        .render(
            certificate=certificate,
            summary=summary,
            loss=certificate.loss.build().words,
            overall=[claim for claim in certificate.claims if claim.scope is None],
            per_class=_per_class(certificate),
            parts=charts.stacked(summary.parts(certificate.claims[0])),
            steps=steps,
            spent=sum(step.delta for step in steps),
            uses=Counter(step.id for claim in certificate.claims for step in claim.steps),
            histogram=charts.histogram(members.errors) if members and members.errors else None,
            files_checked=files_checked,
            fingerprint=hashlib.sha256(certificate.to_json()).hexdigest(),
        )
    )


def _per_class(certificate: Certificate) -> dict[str, dict[tuple[int, str], dict[str, Claim]]]:
    """For each predictor and class, the tightest claim on each rate."""
    tables: dict[str, dict[tuple[int, str], dict[str, Claim]]] = {}
    for claim in sorted(certificate.claims, key=lambda claim: -claim.bound):
        if claim.scope is not None:
            table = tables.setdefault(summary.predictor_words(certificate, claim), {})
            table.setdefault((claim.scope.index, claim.scope.label), {})[claim.scope.rate] = claim
    return tables


def _facts(step: Step) -> list[tuple[str, str]]:
    """A step's own fields, so that a new rule needs no change here."""
    shown = []
    for field in msgspec.structs.fields(step):
        name, value = field.name, getattr(step, field.name)
        if name in Step.__struct_fields__ or value == field.default:
            continue
        if isinstance(value, list | dict):
            text = f"{len(value):,} entries"
        elif isinstance(value, float):
            text = f"{value:,.6g}"
        else:
            text = f"{value:,}" if type(value) is int else str(value)
        shown.append((name.replace("_", " "), text))
    return shown


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=summary.percent,
        printable=summary.printable,
        facts=_facts,
        rate=lambda value: f"{float(value):.3%}" if 0 < abs(value) < 0.01 else f"{float(value):.2%}",
        thousands="{:,}".format,
        width=lambda share: f"{100 * float(share):.2f}%",
    )
    return environment
