"""The Python and the C reference, against the package and the headers."""

import re

import pytest

import headrace as hr
import manual
from manual import entries, listed, members, parameters


def public(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("headrace")]
    return {
        name
        for base in ours
        for name, member in vars(base).items()
        if not name.startswith("_") and (callable(member) or isinstance(member, property))
    }


def test_the_python_reference_lists_every_public_name():
    assert set(members("hr")) == set(hr.__all__)


# The integration tests have the library that read_soma imports.
@pytest.mark.parametrize("name", [name for name in hr.__all__ if name != "read_soma"])
def test_a_public_name_has_its_real_signature(name):
    value, brackets = getattr(hr, name), members("hr")[name]
    if value in (
        hr.Error,
        hr.DataError,
        hr.WorkerError,
        hr.Mixture,
        hr.Stats,
        hr.Table,
        hr.augment,
        hr.__version__,
    ):
        assert not brackets  # users do not call these
    else:
        assert brackets
        assert listed(brackets) == parameters(value)


@pytest.mark.parametrize(
    ("owner", "kind"),
    [
        ("loader", hr.Loader),
        ("loader", hr.DataLoader),
        ("table", hr.Table),
        ("mixture", hr.Mixture),
    ],
)
def test_every_method_is_listed_with_its_real_signature(owner, kind):
    assert set(members(owner)) == public(kind) - {"multiprocessing_context"}  # PyTorch's
    for name, brackets in members(owner).items():
        member = getattr(kind, name)
        assert bool(brackets) == callable(member), name
        assert not brackets or listed(brackets) == parameters(member), name


@pytest.mark.parametrize("name", hr.augment.__all__)
def test_an_augmentation_has_its_real_signature(name):
    spans = manual.spans(manual.prose("docs/images.md"))
    (brackets,) = (span.removeprefix(name) for span in spans if span.startswith(f"{name}("))
    assert listed(brackets) == parameters(getattr(hr.augment, name))


def test_every_figure_of_the_stats_is_explained():
    assert set(hr.Stats.__annotations__) <= set(manual.spans(manual.prose("docs/stats.md")))


@pytest.fixture(scope="module")
def headers():
    text = "\n".join(path.read_text() for path in manual.ROOT.glob("include/headrace/*.h"))
    return re.sub(r"(?s)/\*.*?\*/", "", text)


def test_the_c_reference_has_the_declaration_of_every_function(headers):
    declared = re.findall(r"(?m)^HR_API (?:HR_NODISCARD |HR_PRINTF\(.*?\) )*([^;]+);", headers)
    functions = [entry for entry in entries("docs/c.md") if entry.endswith(")")]
    assert sorted(functions) == sorted(" ".join(each.split()) for each in declared)


def test_the_c_reference_names_every_type_and_nothing_private(headers):
    assert set(re.findall(r"\bhr_\w+", manual.PAGES["docs/c.md"])) == set(
        re.findall(r"\bhr_\w+", headers)
    )
