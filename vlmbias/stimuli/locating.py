"""Tells what kind of thing `--stimuli` names, and hands it to the reader of that kind."""

from collections.abc import Sequence
from pathlib import Path

from vlmbias.downloads import build_once, fetch
from vlmbias.errors import InputError, unknown
from vlmbias.files import cache_dir
from vlmbias.stimuli.cards import CARD_FILE, Card, known_card, known_names, read_card
from vlmbias.stimuli.folders import read_folder
from vlmbias.stimuli.listing import Listing
from vlmbias.stimuli.shapes import draw_shapes


def locate(spec: str | Path, cues: Sequence[str] | None) -> tuple[str, Card, Listing]:
    if isinstance(spec, str) and spec.removeprefix("known:") in known_names():
        if Path(spec).exists():
            raise InputError(f"{spec} is both a known set and a path here. Write ./{spec} or known:{spec}.")
        card = known_card(spec.removeprefix("known:"))
        if card.download:
            root = fetch(card.download, import_command=f"vlmbias stimuli fetch {card.name} --from PATH")
        else:
            root = build_once(cache_dir() / "stimuli" / "shapes-0", draw_shapes)
        return spec, card, read_folder(root, card, cues)
    root = Path(spec).expanduser().resolve()
    if not spec or not root.is_dir():
        raise unknown("stimulus set or path", str(spec), known_names())
    card = read_card(root / CARD_FILE) if (root / CARD_FILE).is_file() else Card()
    return root.name, card, read_folder(root, card, cues)
