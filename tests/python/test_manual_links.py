"""What the manual points at exists: pages, headings, files and names."""

import os
import re

import pytest

import headrace as hr
import manual
from manual import ROOT

every_page = pytest.mark.parametrize("page", manual.PAGES)

PATH = re.compile(
    r"(\.ci|bench|docs|examples|include|python|requirements|src|tests|tools)/[\w./-]*"
)


def links(page):
    """Each relative one, as a path from the root and an anchor."""
    for target in re.findall(r"\]\(([^)\s]+)", manual.prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield os.path.normpath(f"{page}/../{path}") if path else page, anchor


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", manual.prose(page))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@every_page
def test_links_lead_to_files_and_headings(page):
    for path, anchor in links(page):
        assert (ROOT / path).exists()
        assert not anchor or anchor in anchors(path), path


def test_the_readme_links_to_every_page():
    assert set(manual.PAGES) - {path for path, _ in links("README.md")} <= {"README.md"}


@every_page
def test_the_projects_files_that_are_named_exist(page):
    paths = [span for span in manual.spans(manual.prose(page)) if PATH.fullmatch(span)]
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []


@every_page
def test_python_names_are_public(page):
    assert set(re.findall(r"\bhr\.(\w+)", manual.PAGES[page])) <= set(hr.__all__)


def test_c_names_are_in_the_sources():
    name = re.compile(r"\b(?:hr|HR)_\w+")
    files = [*ROOT.glob("include/*/*.h"), *ROOT.glob("src/**/*.h")]
    known = {found for file in files for found in name.findall(file.read_text())}
    assert set(name.findall("\n".join(manual.PAGES.values()))) <= known


def test_each_step_of_the_guides_names_what_is_in_its_files():
    rows = [manual.spans(row) for row in re.findall(r"(?m)^\|.*", manual.prose("CONTRIBUTING.md"))]
    assert any(rows)
    for row in rows:
        files = [span for span in row if (ROOT / span).is_file()]
        known = set(re.findall(r"\w+", "\n".join((ROOT / file).read_text() for file in files)))
        assert set(row) - set(files) <= known, files
