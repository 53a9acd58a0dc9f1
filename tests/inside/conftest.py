import functools

import pytest

from tests.inside import worlds
from tests.tiny_models import build


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def conflicts(tmp_path_factory):
    return worlds.write_conflicts(tmp_path_factory.mktemp("sets") / "conflicts")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return worlds.write_photos(tmp_path_factory.mktemp("sets") / "photos", 12)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return functools.cache(lambda family: build(family, tmp_path_factory.mktemp("model")))
