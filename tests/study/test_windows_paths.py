"""Study files with paths as Windows writes them."""

import pytest

from vlmbias import InputError
from vlmbias.study.design import read_study


@pytest.mark.parametrize(
    "text", [r'models = ["C:\Users\me"]', r'models = ["ckpt\best"]', 'models = ["a/b"]\n' + r'out = "runs\test"']
)
def test_a_backslash_in_double_quotes_is_explained(tmp_path, text):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(InputError, match="with / or in single quotes"):
        read_study(tmp_path / "study.toml")
