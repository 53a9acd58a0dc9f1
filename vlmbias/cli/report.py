"""`vlmbias report`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from vlmbias.cli.flags import BaselineName, Calibrate, Json, Reparse, Repeatable, about, as_keywords
from vlmbias.cli.output import print_json, say
from vlmbias.formats import counted


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ReportFlags:
    out: Path
    """The .html file to write. An earlier report of that name is replaced."""
    figures: Path | None = None
    """A folder in which to also save each figure, each table and the methods paragraphs. Files of your own, and
    those that you have edited, are never replaced."""
    formats: str | None = None
    """Which files to save there, with commas between them: pdf, svg, png, csv, md, tex. All by default."""
    names: Annotated[Repeatable, Parameter(name="--name")] = field(default_factory=list)
    """What to call a source's observer. Give it once for each source, in their order."""
    title: str | None = None
    """The page's heading."""
    layout: Path | None = None
    """A TOML file with names, the order of rows, the sections, your own text, and the figures' width and font."""
    by: Repeatable = field(default_factory=list)
    """A column of the manifest to split the results by, with tests between its groups. Repeatable."""
    against: str | None = None
    """The runs' value to plot against, such as step. The default is the one with the most levels."""
    baseline: BaselineName = None
    stimuli: Repeatable = field(default_factory=list)
    """Where the gallery's images are, if they have moved or the sources are logs. May be given for each set."""
    gallery: int = 2000
    """The most stimuli in the gallery. 0 leaves it out, and with it every image."""
    all_images: bool = False
    """Also embed images whose terms don't let you pass them on, for a report that you keep to yourself."""


def report(
    *sources: str,
    flags: ReportFlags,
    no_reference: Annotated[
        bool, about("Leave out the published models, and the people that the cache holds.")
    ] = False,
    reparse: Reparse = False,
    calibrate: Calibrate = False,
    json: Json = False,
) -> None:
    """Write one HTML file with the figures, tables, a gallery and a methods paragraph. It works offline.

    Parameters
    ----------
    sources
        Run folders (of measure, steer, probe or benchmark), RUN#condition, CSV logs, folders of logs, or a group of
        people that is in the cache, such as human.
    """
    from vlmbias.report import write_report

    written = write_report(
        sources, reference=not no_reference, reparse=reparse, calibrate=calibrate, **as_keywords(flags)
    )
    if json:
        print_json(written.to_json())
        return
    say(f"Wrote {written.path} ({written.path.stat().st_size / 1e6:.1f} MB).")
    if flags.figures is not None:
        say(f"Saved {counted(len(written.files), 'file')} in {flags.figures}.")
