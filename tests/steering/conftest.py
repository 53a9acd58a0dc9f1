import pytest

from tests.steering.worlds import write_images


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("stimuli") / "beasts")
