"""The commit that this copy of vlmbias comes from. The build runs this file alone, so it imports none of ours."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

FILE = "commit.txt"


@cache
def commit() -> str | None:
    """It ends in `-dirty` if files were edited since. None for a copy that was made without git."""
    package = Path(__file__).parent
    if (package / FILE).is_file():
        return (package / FILE).read_text()
    if not (package.parent / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, cwd=package, capture_output=True, text=True, check=False).stdout.strip() or None
