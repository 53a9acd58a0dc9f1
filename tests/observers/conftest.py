import functools

import pytest

from tests.observers.faulty_endpoint import FaultyEndpoint
from tests.tiny_models import build


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives a family's folder, which is built once and must not be changed."""
    return functools.cache(lambda family: build(family, tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="session")
def llava(tiny):
    return tiny("llava")


@pytest.fixture
def server(cache):
    with FaultyEndpoint().running() as endpoint:
        yield endpoint


@pytest.fixture
def no_fallback(caplog):
    """A broken fast path gives way to the plain one, and would otherwise pass."""
    yield
    messages = [record.getMessage() for record in caplog.get_records("call")]
    assert not [text for text in messages if "fast path is off" in text]
