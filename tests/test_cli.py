import subprocess
import sys

import pytest

import vlmbias
from tests.processes import ROOT
from tests.simulated import write_set

FORMAT_1 = ROOT / "tests" / "fixtures" / "run-format-1"


@pytest.mark.parametrize("arguments", [["--help"], ["measure", "--help"], ["score", FORMAT_1], ["export", FORMAT_1]])
def test_torch_is_not_imported(arguments):
    code = "import sys; from vlmbias.cli.main import run; sys.exit(run(sys.argv[1:]) or 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout


def test_every_public_name_is_there():
    assert all(getattr(vlmbias, name).__doc__ for name in vlmbias.__all__)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mesure"], "measure"),
        (["measure", "--limit", "many"], "many"),
        (["measure", "--stimuli", "./absent"], "absent"),
        (["measure", "--stimuli", "set", "--model", "vlm:a/b"], "Did you mean 'vllm'"),
        (["score", "absent"], "absent"),
    ],
)
def test_a_mistake_gets_one_line(cli, tmp_path, arguments, message):
    write_set(tmp_path / "set")
    outcome = cli(*arguments)
    assert (outcome.status, outcome.out, len(outcome.err.splitlines())) == (2, "", 1)
    assert message in outcome.err


def test_a_prompt_stays_text_on_the_screen(cli, tmp_path):
    model, stimuli = "python:tests.simulated:PixelReader", write_set(tmp_path / "set")
    outcome = cli("measure", "--model", model, "--stimuli", stimuli, "--prompt", "[bold]{x}\x1b[2J it")
    assert "[bold]{x}\\x1b[2J it" in outcome.out
    assert "\x1b" not in outcome.out


@pytest.mark.parametrize("extra", ["bitsandbytes", "ray", "vllm"])
def test_a_missing_extra_names_what_to_install(monkeypatch, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(vlmbias.InputError, match=f"pip install {extra}"):
        vlmbias.errors.import_extra(extra)
