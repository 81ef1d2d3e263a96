import json
import re
from html.parser import HTMLParser

import pytest
from certificate_samples import SAMPLES, M, ensemble_certificate, holdout_certificate
from click.testing import CliRunner
from msgspec.structs import replace

from riskcert import certify_holdout, read_certificate, verify
from riskcert.certificate.charts import histogram, stacked
from riskcert.certificate.folder import StoredFiles
from riskcert.certificate.page import page_html
from riskcert.certificate.summary import guarantee, percent
from riskcert.cli import main


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def report(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("sample", SAMPLES)
def test_the_page_and_the_notebook_show_the_whole_certificate(sample):
    certificate = sample()
    for html in (page_html(certificate), certificate._repr_html_()):
        page = Page(html)
        steps = [step for claim in certificate.claims for step in claim.steps]
        expected = [guarantee(certificate), *certificate.assumed, certificate.data.digest]
        expected += [percent(claim.bound) for claim in certificate.claims]
        expected += [text for step in steps for text in (step.rule, str(step.delta))]
        assert [text for text in expected if text not in page.text] == []
        assert ("The members’ errors" in page.text) == (certificate.members is not None)
        assert not page.tags & {"script", "link", "img", "iframe", "object"}
        assert not page.attributes & {"src", "href"}
        assert not re.search(r"url\(|@import", html)


def test_notebook_styles_apply_only_inside_the_fragment(certificate):
    (style,) = re.findall(r"<style>(.*?)</style>", certificate._repr_html_(), re.DOTALL)
    assert all(
        selector.strip().startswith((".riskcert", "@")) for selector in re.findall(r"([^{}]+)\{", style)
    )


def test_users_text_stays_text():
    markup = '"></style><script onload=x>{{ 7 * 7 }}&amp;'
    certificate = ensemble_certificate(labels=[markup, "b", "c"], checked=[markup], assumed=[markup])
    step = replace(certificate.claims[8].steps[0], id=markup, choices={markup: 1})
    certificate = replace(
        certificate,
        claims=[replace(certificate.claims[8], steps=[step]), *certificate.claims[9:]],
        data=replace(certificate.data, digest=markup),
        versions={markup: markup},
        files={markup: markup},
        seeds={markup: 1},
    )
    page = Page(page_html(certificate))
    assert "script" not in page.tags
    assert "onload" not in page.attributes
    assert page.text.count(markup) == 11


def test_a_vacuous_bound_is_called_vacuous():
    assert "guarantees nothing" in Page(page_html(holdout_certificate(errors=M))).text


@pytest.mark.parametrize("errors", [[0.1], [0.0] * 5, [0.1, 0.1 + 1e-16], [i / 999 for i in range(1000)]])
def test_the_histogram_holds_every_member(errors):
    bins = histogram(errors)
    assert sum(each.members for each in bins) == len(errors)
    assert (bins[0].low, bins[-1].high) == (min(errors), max(errors))


def test_a_negative_part_takes_no_room():
    assert [part.share for part in stacked({"a": 0.25, "b": 0.75, "c": -0.5})] == [0.25, 0.75, 0]


def test_the_report_goes_in_the_folder_and_leaves_it_valid(folder):
    result = report(folder, "--json")
    assert json.loads(result.stdout) == {"report": str(folder / "report.html")}
    assert "Every saved file has its recorded digest" in (folder / "report.html").read_text("utf-8")
    assert set(StoredFiles(folder, read_certificate(folder))) == {"predictor.json", "weights.safetensors"}
    assert report(folder).exit_code == 0


def test_a_lone_certificates_page_does_not_claim_its_files(folder):
    assert report(folder / "certificate.json").exit_code == 0
    assert "Every saved file" not in (folder / "certificate.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["report.html", "certificate.json"])
def test_another_file_is_never_replaced(folder, name):
    (folder / "report.html").write_bytes(b"my notes")
    before = (folder / name).read_bytes()
    result = report(folder, "--out", folder / name)
    assert (result.exit_code, (folder / name).read_bytes()) == (2, before)
    assert "--out" in result.stderr


def test_a_link_in_the_reports_place_is_not_followed(folder):
    (folder / "report.html").symlink_to(folder.parent / "outside")
    assert report(folder).exit_code == 2
    assert not (folder.parent / "outside").exists()


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("certificate.json", b'"bound": 0.06', b'"bound": 0.01', "is lower"),
        ("weights.safetensors", b"some", b"other", "was changed"),
    ],
)
def test_a_tampered_folder_gets_no_page(folder, name, old, new, message):
    (folder / name).write_bytes((folder / name).read_bytes().replace(old, new))
    result = report(folder)
    assert (result.exit_code, message in result.stderr) == (1, True)
    assert not (folder / "report.html").exists()


def test_a_real_result_still_verifies_with_its_report_inside(tmp_path):
    certify_holdout([0, 1, 1, 0] * 50, [0, 1, 1, 1] * 50).save(tmp_path / "out")
    assert report(tmp_path / "out").exit_code == 0
    assert "Every saved file has its recorded digest." in verify(tmp_path / "out").checked
