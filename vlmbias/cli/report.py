"""`vlmbias report`."""

from pathlib import Path

from vlmbias.cli.flags import comma_list
from vlmbias.cli.output import print_json, say


def report(
    *sources: str,
    out: Path,
    figures: Path | None = None,
    formats: str | None = None,
    name: list[str] | None = None,
    title: str | None = None,
    stimuli: list[str] | None = None,
    gallery: int = 2000,
    all_images: bool = False,
    no_reference: bool = False,
    reparse: bool = False,
    calibrate: bool = False,
    json: bool = False,
) -> None:
    """Write one HTML file with the figures, tables, a gallery and a methods paragraph. It works offline.

    Parameters
    ----------
    sources
        Run folders (of measure, steer or probe), RUN#condition, CSV logs, folders of logs, or a group of people
        that is in the cache, such as human.
    out
        The .html file to write. An earlier report of that name is replaced.
    figures
        A folder in which to also save each figure, each table and the methods paragraphs. Files of your own, and
        those that you have edited, are never replaced.
    formats
        Which files to save there, with commas between them: pdf, svg, png, csv, md, tex. All by default.
    name
        What to call a source's observer. Give it once for each source, in their order.
    title
        The page's heading.
    stimuli
        Where the gallery's images are, if they have moved or the sources are logs. May be given for each set.
    gallery
        The most stimuli in the gallery. 0 leaves it out, and with it every image.
    all_images
        Also embed images whose terms don't let you pass them on, for a report that you keep to yourself.
    no_reference
        Leave out the published models, and the people that the cache holds.
    reparse
        Derive each generated answer's label again, instead of using the stored one.
    calibrate
        Remove each model's standing preference for some labels.
    json
        Print one JSON object.
    """
    from vlmbias.report import write_report

    written = write_report(
        sources,
        out,
        figures=figures,
        formats=comma_list(formats),
        names=name or (),
        title=title,
        stimuli=stimuli or (),
        gallery=gallery,
        all_images=all_images,
        reference=not no_reference,
        reparse=reparse,
        calibrate=calibrate,
    )
    if json:
        print_json(written.to_json())
        return
    say(f"Wrote {written.path} ({written.path.stat().st_size / 1e6:.1f} MB).")
    if figures is not None:
        say(f"Saved {len(written.files)} files in {figures}.")
