import pytest

from tests.trainers.families import FAMILIES, flags_of, write_data


@pytest.fixture(autouse=True)
def no_sample(monkeypatch):
    """It would take longer than the training."""
    monkeypatch.setattr("longloom.common.cli.train._print_sample", lambda *_: None)
    monkeypatch.setattr("longloom.gpt2_qa.family.review", lambda *_: None)
    monkeypatch.setattr("longloom.gpt2_qa.family.print_review", lambda *_: None)


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def tiny(family, tmp_path_factory):
    return flags_of(family, write_data(family, tmp_path_factory.mktemp("data")))
