"""`vlmbias stimuli`: list, fetch, check, show and make stimulus sets."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from vlmbias.cli.flags import Json, Stimuli, StoredSize, about, as_keywords, comma_list
from vlmbias.cli.output import print_json, print_table, say
from vlmbias.cli.plot_files import check_plot_file, save_plots
from vlmbias.errors import InputError
from vlmbias.formats import counted, hundredths, percent
from vlmbias.storage.files import lies_in

log = logging.getLogger(__name__)

app = App(name="stimuli", help="List, fetch, check, show and make stimulus sets.")
make = App(name="make", help="Generate a set that `measure` reads as it is.")
app.command(make)

Cues = Annotated[str | None, about("The cues and their order, with commas between them.")]
NewFolder = Annotated[Path, about("A new or empty folder.")]
PairCount = Annotated[int | None, about("How many stimuli. By default, up to five for each ordered pair of classes.")]
Pixels = Annotated[int, about("The side of the images.")]
Negatives = Annotated[str | None, Parameter(allow_leading_hyphen=True)]
_DISTORTIONS = (
    "colour, contrast, high-pass, low-pass, phase-scrambling, power-equalisation, rotation, false-colour, uniform-noise"
)
_COPY = "A copy to import instead of downloading: the set's folder, one above it such as a clone, or GitHub's archive."


@app.command(name="list")
def list_sets(*, json: Json = False) -> None:
    """List the known sets, and say which are cached."""
    from vlmbias.stimuli import cached_folder, known_card, known_names

    sets = [(name, known_card(name), cached_folder(name)) for name in known_names()]
    if json:
        facts = {"description", "cues", "labels", "levels", "source", "licence", "citation"}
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
def fetch(
    name: Annotated[str, about("A name from `vlmbias stimuli list`.")],
    *,
    local: Annotated[Path | None, about(_COPY, name="--from")] = None,
    json: Json = False,
) -> None:
    """Put a known set into the cache, for a machine that will be offline."""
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
def check(stimuli: Stimuli, *, cues: Cues = None, json: Json = False) -> int:
    """List every problem of a set, and the balance of its classes. The exit status is 2 if there is a problem."""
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
        say(f"{counted(len(result.problems), 'problem')}." if result.problems else "No problems.")
    return 2 if result.problems else 0


@app.command
def show(
    stimuli: Stimuli,
    *,
    out: Annotated[Path | None, about("The PNG, JPEG, PDF or SVG file to write. By default, NAME-sheet.png.")] = None,
    limit: Annotated[
        int | None, about("How many stimuli: the same ones as in `measure`. By default 24, or 4 with --perturb.")
    ] = None,
    columns: Annotated[int, about("Images in a row.")] = 6,
    perturb: Annotated[
        list[str] | None,
        about("Show each stimulus beside its perturbed forms, such as noise:0.1,0.3. May be repeated."),
    ] = None,
    stored_size: StoredSize = False,
    cues: Cues = None,
    seed: Annotated[int, about("Picks the sample and the perturbations' randomness.")] = 0,
) -> None:
    """Draw a labelled contact sheet of a sample of a set."""
    from vlmbias.stimuli import draw_sheet, load_stimuli, parse_perturbations

    changes = parse_perturbations(perturb or ())
    found = load_stimuli(stimuli, comma_list(cues))
    if limit is None:
        limit = 4 if changes else 24
    out = out or Path(f"{found.name}-sheet.png")
    if lies_in(out, stimuli):
        raise InputError(f"{out} would lie in the set's folder and be taken for a stimulus. Give --out elsewhere.")
    say(draw_sheet(found, out, limit=limit, columns=columns, seed=seed, perturbations=changes, stored_size=stored_size))


@app.command
def spectrum(
    sets: Annotated[list[str], about("Known sets, folders, archives, manifests, cards or hf:DATASET.", name="SET")],
    /,
    *,
    limit: Annotated[int | None, about("Use a seeded sample of this many images from each set.")] = None,
    seed: Annotated[int, about("For the sample.")] = 0,
    plot: Annotated[Path | None, about("Save the spectra side by side, as .png, .pdf or .svg.", alias="--out")] = None,
    json: Annotated[bool, about("Print one JSON object, with the value of every ring.")] = False,
) -> None:
    """Compare the radial power spectra of sets, to show confounds."""
    from vlmbias.stimuli.spectrum import SIZE, spectra

    check_plot_file(plot)
    found = spectra(sets, limit=limit, seed=seed)
    for each in found:
        if each.small:
            log.warning(f"{each.small:,} images of {each.name} are under {SIZE} px, and lack the highest frequencies.")
    if json:
        print_json({"spectra": [asdict(each) for each in found]})
    else:
        rows = [[s.name, s.n, hundredths(s.slope), percent(s.high_share)] for s in found]
        print_table(["set", "images", "log-log slope", f"% of power above {SIZE // 8} cycles"], rows)
    if plot:
        from vlmbias.report.plots.probes import spectrum_figure

        save_plots(lambda: [("spectra", spectrum_figure(found))], plot)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class FrequencyFlags:
    photos: Annotated[str, Parameter(name="--from")]
    """Photos in a folder for each class, or any other set with one cue."""
    out: NewFolder
    cutoff: float = 0.3
    """The share of the spectrum's width that is the low band."""
    count: PairCount = None
    seed: int = 0
    """Picks the pairs of photos."""
    pixels: Pixels = 224
    enlarge: bool = False
    """Enlarge small photos, which weakens their high band. By default those under --pixels are left out."""


@make.command
def frequency(*, flags: FrequencyFlags) -> None:
    """Join the low frequencies of one photo with the high frequencies of a photo of another class."""
    from vlmbias.stimuli import make_frequency

    _made(make_frequency(**as_keywords(flags)))


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class SilhouetteFlags:
    masks: str
    """Silhouettes in a folder for each class, or any other set with one cue, such as `silhouettes`."""
    textures: str
    """Textures in a folder for each class, or any other set with one cue."""
    out: NewFolder
    count: PairCount = None
    seed: int = 0
    """Picks the pairs of images."""
    pixels: Pixels = 224
    background: str = "white"
    """A CSS colour."""
    figure: Literal["auto", "dark", "light"] = "auto"
    """Which part of an opaque mask is the object. `auto` takes the shade that the set's borders lack."""
    enlarge: bool = False
    """Enlarge small textures, which blurs them. By default those under --pixels are left out."""


@make.command
def silhouette_texture(*, flags: SilhouetteFlags) -> None:
    """Fill the silhouette of one class with the texture of another."""
    from vlmbias.stimuli import make_silhouette_texture

    _made(make_silhouette_texture(**as_keywords(flags)))


@make.command
def distortions(
    *,
    photos: Annotated[str, about("Photos in a folder for each class, or any other set with one cue.", name="--from")],
    out: Annotated[Path, about("A new or empty folder, which gets one for each set.")],
    sets: Annotated[str | None, about(f"Some of these, with commas between them: {_DISTORTIONS}.")] = None,
    count: Annotated[int | None, about("How many photos, balanced over the classes. By default all.")] = None,
    seed: Annotated[int, about("Picks the photos and the noise.")] = 0,
    enlarge: Annotated[bool, about("Enlarge small photos. By default those under 224 px are left out.")] = False,
) -> None:
    """Distort your own photos to the levels of the human benchmark. The sets have no human trials."""
    from vlmbias.stimuli import make_distortions

    for folder in make_distortions(photos, out, sets=sets or (), count=count, seed=seed, enlarge=enlarge):
        _made(folder)


@make.command
def shapes(
    *,
    out: NewFolder,
    count: Annotated[int, about("How many stimuli.")] = 240,
    seed: Annotated[int, about("Draws the factors.")] = 0,
    outlines: Annotated[str | None, about("Some of circle,cross,heart,square,star,triangle.")] = None,
    motifs: Annotated[str | None, about("Some of the same forms.")] = None,
    size: Annotated[
        str | None, about("The outline's share of the image: a number, or LOW,HIGH. By default 0.86,0.94.")
    ] = None,
    position: Annotated[
        Negatives,
        about("From -1 to 1 on each axis, where 0 is the centre and 1 touches the edge. By default -0.5,0.5."),
    ] = None,
    rotation: Annotated[Negatives, about("Of the outline, in degrees clockwise. By default -6,6.")] = None,
    motif_size: Annotated[str | None, about("Pixels from one motif to the next. By default 16.")] = None,
    fills: Annotated[str | None, about("CSS colours for the inside of the outline. By default, any light one.")] = None,
    inks: Annotated[str | None, about("CSS colours for the motif. By default, any dark one.")] = None,
    backgrounds: Annotated[str | None, about("CSS colours. By default, white.")] = None,
    pixels: Pixels = 224,
) -> None:
    """Draw outlines filled with a repeated motif. The defaults give the built-in set, and a new seed a new one."""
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
