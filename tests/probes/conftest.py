import pytest

from tests.probes.observers import gratings, write_images


@pytest.fixture(scope="session")
def striped(tmp_path_factory):
    """Sixteen grey 80 px images whose label is in gratings of 5 and of 14 cycles. `stored_size` keeps probes quick."""
    return write_images(tmp_path_factory.mktemp("sets") / "striped", gratings([5, 14], 80), copies=2)
