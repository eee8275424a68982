import pytest

from tests.manual import reference


def test_the_reference_is_current():
    advice = "docs/reference.md is stale: run `python -m tests.manual.reference`"
    assert reference.PAGE.read_text() == reference.reference(), advice


def test_a_key_without_a_meaning_and_a_meaning_without_a_key_are_found(monkeypatch):
    monkeypatch.setattr(reference, "printed_keys", lambda: [("predict", {"novel"})])
    with pytest.raises(AssertionError, match=r"(?s)novel has no meaning.*no job prints parts"):
        list(reference.json_keys())
