"""The copies that archives and datasets leave in the cache. Each is made again when its set is next used."""

import os
import re
from pathlib import Path

from vlmbias.downloads import remove_built
from vlmbias.files import cache_dir
from vlmbias.stimuli import hub
from vlmbias.stimuli.cards import known_card, known_names

# The cache may be a folder that holds the user's own files too.
_COPY = re.compile(r"archive-[0-9a-f]{32}|dataset-[0-9a-f]{12}-[0-9a-f]{20}")


class UnpackedSets:
    """Known sets are not among them, since fetching those again needs the network."""

    def __init__(self) -> None:
        self.path = cache_dir() / "stimuli"

    def usage(self) -> tuple[int, int]:
        """The number of copies, and their bytes."""
        copies = self._copies()
        files = (Path(folder, name) for copy in copies for folder, _, names in os.walk(copy) for name in names)
        return len(copies), sum(file.lstat().st_size for file in files)

    def clear(self) -> None:
        for copy in self._copies():
            remove_built(copy.with_name(_whole_name(copy)))

    def _copies(self) -> list[Path]:
        """With those that a killed process left half made."""
        addresses = (known_card(name).images or "" for name in known_names())
        known = {copy for address in addresses for copy in hub.cached_copies(address.removeprefix(hub.PREFIX))}
        return [path for path in self.path.glob("*") if _COPY.fullmatch(_whole_name(path)) and path not in known]


def _whole_name(path: Path) -> str:
    return re.sub(r"^\.(.*)\.partial$", r"\1", path.name)
