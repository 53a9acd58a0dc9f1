"""The HTML page. It holds all that it shows, and its content security policy lets it load nothing."""

import base64
import hashlib
import re
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from vlmbias import __version__
from vlmbias.public_names import public_name
from vlmbias.report.exhibits import Section
from vlmbias.report.layout import Layout
from vlmbias.report.plots.style import DPI, printable
from vlmbias.report.rows import Chapter
from vlmbias.stimuli import known_card

SIGNATURE = b'<meta name="generator" content="vlmbias'
_MEDIA = {
    "pdf": "application/pdf",
    "svg": "image/svg+xml",
    "csv": "text/csv",
    "md": "text/markdown",
    "tex": "text/plain",
}


def environment() -> Environment:
    loader = PackageLoader("vlmbias.report")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False, "allow_nan": False}
    pages.filters |= {"address": _address, "printable": printable, "credit": _credit, "paragraphs": _paragraphs}
    return pages


def page(layout: Layout, chapters: Sequence[tuple[Chapter, Sequence[Section]]], thumbnails: Sequence[str]) -> bytes:
    pages = environment()
    assert pages.loader is not None
    style, script = (pages.loader.get_source(pages, name)[0] for name in ("page.css", "page.js"))
    html = pages.get_template("page.html").render(
        title=layout.title,
        introduction=layout.introduction,
        chapters=chapters,
        thumbnails=thumbnails,
        version=__version__,
        dpi=DPI,
        style=Markup(style),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return html.encode(errors="replace")


def _address(content: bytes, kind: str) -> str:
    return f"data:{_MEDIA[kind]};base64,{base64.b64encode(content).decode()}"


def _paragraphs(text: str) -> list[str]:
    return [printable(part) for part in re.split(r"\n\s*\n", text) if part.strip()]


def _credit(chapter: Chapter) -> str:
    """Who made the stimuli, and their licence, since the gallery passes the images on."""
    record = next((row.run.stimuli for row in [*chapter.rows, *chapter.probed] if row.run), None)
    card = known_card(chapter.known) if chapter.known else record
    parts = (card.citation, card.source, card.licence) if card else ()
    return " ".join(f"{public_name(part).rstrip('.')}." for part in parts if part)
