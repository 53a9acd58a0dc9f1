"""The example of a search, on an observer that the word "texture" steers."""

import runpy
import sys

from tests.processes import ROOT
from tests.simulated import write_set


def test_it_finds_a_prompt_and_measures_with_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_set(tmp_path / "set", copies=16)
    monkeypatch.setattr(sys, "argv", ["steering_prompts.py", "python:tests.simulated:PixelReader"])
    script = tmp_path / "example.py"
    script.write_text((ROOT / "examples" / "steering_prompts.py").read_text().replace('"shapes"', '"set"'))
    names = runpy.run_path(str(script))
    assert names["found"].steered
    assert names["noisy"][-1].hits["texture"] > names["noisy"][0].hits["texture"]
