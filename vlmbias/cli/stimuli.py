"""`vlmbias stimuli`: list, fetch, check, show and make stimulus sets."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from vlmbias.cli.flags import comma_list
from vlmbias.cli.output import print_json, print_table, say
from vlmbias.errors import InputError

app = App(name="stimuli", help="List, fetch, check, show and make stimulus sets.")
app.command("vlmbias.cli.spectrum:spectrum", name="spectrum")
make = App(name="make", help="Generate a set that `measure` reads as it is.")
app.command(make)

Negatives = Annotated[str | None, Parameter(allow_leading_hyphen=True)]


@app.command(name="list")
def list_sets(*, json: bool = False) -> None:
    """List the known sets, and say which are cached.

    Parameters
    ----------
    json
        Print one JSON object.
    """
    from vlmbias.stimuli import cached_folder, known_card, known_names

    sets = [(name, known_card(name), cached_folder(name)) for name in known_names()]
    if json:
        facts = {"description", "cues", "labels", "source", "licence", "citation"}
        rows = [
            {"name": name, "cached": bool(folder), "path": folder and str(folder)} | card.model_dump(include=facts)
            for name, card, folder in sets
        ]
        print_json({"sets": rows})
        return
    print_table(
        ["name", "cues", "labels", "cached", "content"],
        [[n, ", ".join(c.cues), len(c.labels), "yes" if folder else "no", c.description] for n, c, folder in sets],
    )


@app.command
def fetch(name: str, *, local: Annotated[Path | None, Parameter(name="--from")] = None, json: bool = False) -> None:
    """Put a known set into the cache, for a machine that will be offline.

    Parameters
    ----------
    name
        A name from `vlmbias stimuli list`.
    local
        A copy to import instead of downloading: the set's folder, one above it such as a clone, or GitHub's archive.
    json
        Print one JSON object.
    """
    from vlmbias.stimuli import fetch_known, known_card

    folder, card = fetch_known(name, local), known_card(name)
    if json:
        print_json({"name": name, "path": str(folder), "licence": card.licence, "citation": card.citation})
        return
    say(f"{name} is in {folder}")
    for title, text in (("Licence", card.licence), ("Cite", card.citation)):
        if text:
            say(f"{title}: {text}")


@app.command
def check(stimuli: str, *, cues: str | None = None, json: bool = False) -> int:
    """List every problem of a set, and the balance of its classes. The exit status is 2 if there is a problem.

    Parameters
    ----------
    stimuli
        A known set, a folder, an archive, a manifest, a card or hf:DATASET.
    cues
        The cues and their order, with commas between them.
    json
        Print one JSON object.
    """
    from vlmbias.stimuli import check_stimuli

    result = check_stimuli(stimuli, comma_list(cues))
    found, balance = result.stimuli, result.balance
    if json:
        summary = {"name": found.name, "n": len(found.stimuli), "conflicts": result.conflicts, "cues": found.cues}
        problems = [asdict(problem) for problem in result.problems]
        print_json(summary | {"labels": found.labels, "problems": problems, "notes": result.notes, "balance": balance})
    else:
        conflicts = f", {result.conflicts:,} of them conflicts" if len(found.cues) > 1 else ""
        say(f"{found.name}: {len(found.stimuli):,} stimuli{conflicts}, {len(found.labels):,} labels", style="bold")
        rows = [[label, *(balance[cue][label] for cue in found.cues)] for label in found.labels]
        print_table(["label", *found.cues], rows)
        for note in result.notes:
            say(f"note: {note}", style="yellow")
        for problem in result.problems:
            say(f"problem: {problem}", style="red")
        say({0: "No problems.", 1: "1 problem."}.get(len(result.problems), f"{len(result.problems):,} problems."))
    return 2 if result.problems else 0


@app.command
def show(
    stimuli: str,
    *,
    out: Path | None = None,
    limit: int | None = None,
    columns: int = 6,
    perturb: list[str] | None = None,
    stored_size: bool = False,
    cues: str | None = None,
    seed: int = 0,
) -> None:
    """Draw a labelled contact sheet of a sample of a set.

    Parameters
    ----------
    stimuli
        A known set, a folder, an archive, a manifest, a card or hf:DATASET.
    out
        The PNG, JPEG, PDF or SVG file to write. By default, NAME-sheet.png.
    limit
        How many stimuli: the same ones as in `measure`. By default 24, or 4 with --perturb.
    columns
        Images in a row.
    perturb
        Show each stimulus beside its perturbed forms, such as noise:0.1,0.3. May be repeated.
    stored_size
        Perturb the images at their own size. By default their short side is first brought to 224 px.
    cues
        The cues and their order, with commas between them.
    seed
        Picks the sample and the perturbations' randomness.
    """
    from vlmbias.stimuli import draw_sheet, load_stimuli, parse_perturbations

    changes = parse_perturbations(perturb or ())
    found = load_stimuli(stimuli, comma_list(cues))
    limit = limit if limit is not None else 4 if changes else 24
    out = out or Path(f"{found.name}-sheet.png")
    if Path(stimuli).is_dir() and out.resolve().is_relative_to(Path(stimuli).resolve()):
        raise InputError(f"{out} would lie in the set's folder and be taken for a stimulus. Give --out elsewhere.")
    say(draw_sheet(found, out, limit=limit, columns=columns, seed=seed, perturbations=changes, stored_size=stored_size))


@make.command
def frequency(
    *,
    photos: Annotated[str, Parameter(name="--from")],
    out: Path,
    cutoff: float = 0.3,
    count: int | None = None,
    seed: int = 0,
    pixels: int = 224,
    enlarge: bool = False,
) -> None:
    """Join the low frequencies of one photo with the high frequencies of a photo of another class.

    Parameters
    ----------
    photos
        Photos in a folder for each class, or any other set with one cue.
    out
        A new or empty folder.
    cutoff
        The share of the spectrum's width that is the low band.
    count
        How many stimuli. By default, up to five for each ordered pair of classes.
    seed
        Picks the pairs of photos.
    pixels
        The side of the images.
    enlarge
        Enlarge small photos, which weakens their high band. By default those under --pixels are left out.
    """
    from vlmbias.stimuli import make_frequency

    _made(make_frequency(photos, out, cutoff=cutoff, count=count, seed=seed, pixels=pixels, enlarge=enlarge))


@make.command
def silhouette_texture(
    *,
    masks: str,
    textures: str,
    out: Path,
    count: int | None = None,
    seed: int = 0,
    pixels: int = 224,
    background: str = "white",
    figure: Literal["auto", "dark", "light"] = "auto",
    enlarge: bool = False,
) -> None:
    """Fill the silhouette of one class with the texture of another.

    Parameters
    ----------
    masks
        Silhouettes in a folder for each class, or any other set with one cue, such as `silhouettes`.
    textures
        Textures in a folder for each class, or any other set with one cue.
    out
        A new or empty folder.
    count
        How many stimuli. By default, up to five for each ordered pair of classes.
    seed
        Picks the pairs of images.
    pixels
        The side of the images.
    background
        A CSS colour.
    figure
        Which part of an opaque mask is the object. `auto` takes the shade that the set's borders lack.
    enlarge
        Enlarge small textures, which blurs them. By default those under --pixels are left out.
    """
    from vlmbias.stimuli import make_silhouette_texture

    _made(
        make_silhouette_texture(
            masks,
            textures,
            out,
            count=count,
            seed=seed,
            pixels=pixels,
            background=background,
            figure=figure,
            enlarge=enlarge,
        )
    )


@make.command
def shapes(
    *,
    out: Path,
    count: int = 240,
    seed: int = 0,
    outlines: str | None = None,
    motifs: str | None = None,
    size: str | None = None,
    position: Negatives = None,
    rotation: Negatives = None,
    motif_size: str | None = None,
    fills: str | None = None,
    inks: str | None = None,
    backgrounds: str | None = None,
    pixels: int = 224,
) -> None:
    """Draw outlines filled with a repeated motif. The defaults give the built-in set, and a new seed a new one.

    Parameters
    ----------
    out
        A new or empty folder.
    count
        How many stimuli.
    seed
        Draws the factors.
    outlines
        Some of circle,cross,heart,square,star,triangle.
    motifs
        Some of the same forms.
    size
        The outline's share of the image: a number, or LOW,HIGH. By default 0.86,0.94.
    position
        From -1 to 1 on each axis, where 0 is the centre and 1 touches the edge. By default -0.5,0.5.
    rotation
        Of the outline, in degrees clockwise. By default -6,6.
    motif_size
        Pixels from one motif to the next. By default 16.
    fills
        CSS colours for the inside of the outline. By default, any light one.
    inks
        CSS colours for the motif. By default, any dark one.
    backgrounds
        CSS colours. By default, white.
    pixels
        The side of the images.
    """
    from vlmbias.stimuli import Factors, make_shapes

    lists = {"outlines": outlines, "motifs": motifs, "fills": fills, "inks": inks, "backgrounds": backgrounds}
    spans = {"size": size, "position": position, "rotation": rotation, "motif_size": motif_size}
    given: dict[str, Any] = {name: comma_list(text) for name, text in lists.items() if text is not None}
    given |= {name: _span(name, text) for name, text in spans.items() if text is not None}
    _made(make_shapes(out, count=count, seed=seed, factors=Factors(pixels=pixels, **given)))


def _span(name: str, text: str) -> tuple[float, float]:
    low, comma, high = text.partition(",")
    try:
        return float(low), float(high if comma else low)
    except ValueError:
        raise InputError(f"--{name.replace('_', '-')} needs a number or LOW,HIGH, not {text!r}.") from None


def _made(out: Path) -> None:
    say(f"Wrote {sum(1 for _ in (out / 'images').iterdir()):,} stimuli, a manifest and a card to {out}")
