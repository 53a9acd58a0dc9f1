"""Puts the commit that a wheel is built from into it, so that a run can record it."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CommitHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        own = runpy.run_path(str(Path(self.root, "vlmbias", "commit.py")))
        if version != "editable" and (commit := own["commit"]()):
            self._scratch = tempfile.TemporaryDirectory()
            (file := Path(self._scratch.name, own["FILE"])).write_text(commit)
            build_data["force_include"][str(file)] = f"vlmbias/{file.name}"
