"""What the generators share: pairing classes evenly, and writing a set that `measure` reads as it is."""

import csv
import io
import itertools
import re
import shutil
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tomli_w
from PIL import Image

from vlmbias.errors import InputError, at_least
from vlmbias.files import content_key
from vlmbias.stimuli.cards import CARD_FILE
from vlmbias.stimuli.listing import MAX_STIMULI

T = TypeVar("T")

MAX_SIDE = 2048


def seeded(*parts: object) -> np.random.Generator:
    return np.random.default_rng(int(content_key(*parts), 16))


def check_options(count: int | None, side: int) -> None:
    at_least(1, count=count)
    if count is not None and count > MAX_STIMULI:
        raise InputError(f"--count is past the limit of {MAX_STIMULI:,} stimuli in a set.")
    if not 32 <= side <= MAX_SIDE:
        raise InputError(f"--pixels must be from 32 to {MAX_SIDE}, not {side}.")


def class_pairs(first: Iterable[str], second: Iterable[str], seed: int) -> list[tuple[str, str]]:
    """Each pair of different labels once, in an order of which every start is as even over the labels as it can be."""
    first, second = set(first), set(second)
    labels = sorted(first | second, key=lambda label: content_key(seed, label))
    pairs = [
        (a, b) for step in range(1, len(labels)) for a, b in zip(labels, labels[step:] + labels[:step], strict=True)
    ]
    pairs = [(a, b) for a, b in pairs if a in first and b in second]
    if not pairs:
        raise InputError("A conflict needs two different classes, and there is only one.")
    return pairs


def pair_sources(
    first: Mapping[str, Sequence[T]], second: Mapping[str, Sequence[T]], count: int | None, seed: int
) -> list[tuple[T, T]]:
    """Pair sources of different classes, evenly over the pairs of classes and over the sources, and never twice."""
    pairs = class_pairs(first, second, seed)
    scarcest = min(pairs, key=lambda pair: len(first[pair[0]]) * len(second[pair[1]]))
    rounds = len(first[scarcest[0]]) * len(second[scarcest[1]])
    if count is None:
        count = len(pairs) * max(1, min(5, rounds, 10_000 // len(pairs)))
    if count > rounds * len(pairs):
        raise InputError(
            f"These images make at most {rounds * len(pairs):,} stimuli that are balanced and all different, not "
            f"{count:,}. Lower --count, or add images of {' or '.join(scarcest)}."
        )
    random = seeded(seed, "sources")
    uses: Counter[tuple[int, str, int]] = Counter()
    taken: dict[tuple[str, str], set[tuple[int, int]]] = defaultdict(set)

    def least_used(cue: int, label: str, sources: Sequence[T]) -> list[int]:
        return sorted(random.permutation(len(sources)).tolist(), key=lambda place: uses[cue, label, place])

    chosen = []
    for a, b in itertools.islice(itertools.cycle(pairs), count):
        options = itertools.product(least_used(0, a, first[a]), least_used(1, b, second[b]))
        i, j = next(option for option in options if option not in taken[a, b])
        taken[a, b].add((i, j))
        uses.update([(0, a, i), (1, b, j)])
        chosen.append((first[a][i], second[b][j]))
    return chosen


def refuse_filled(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder. Choose another --out.")


def write_set(
    out: Path, card: Mapping[str, Any], stimuli: Iterator[tuple[Image.Image, dict[str, Any]]], suffix: str = ".png"
) -> Path:
    """Write images with their manifest rows, and a card. A failure leaves nothing behind."""
    refuse_filled(out)
    partial = out.resolve().with_name(f".{uuid.uuid4().hex}.partial")
    (partial / "images").mkdir(parents=True)
    try:
        rows = []
        for number, (image, row) in enumerate(stimuli, 1):
            labels = "-".join(re.sub(r"\W+", "_", row[cue])[:24] for cue in card["cues"])
            rows.append({"file": f"images/{number:04d}-{labels}{suffix}"} | row)
            image.save(partial / rows[-1]["file"], quality=100)
        manifest = io.StringIO()
        writer = csv.DictWriter(manifest, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        (partial / "manifest.csv").write_text(manifest.getvalue(), encoding="utf-8")
        (partial / CARD_FILE).write_text(tomli_w.dumps(card), encoding="utf-8")
        if out.is_dir():  # it may be the shell's own folder, which must not be replaced
            for name in ("images", CARD_FILE, "manifest.csv"):
                shutil.move(partial / name, out / name)
        else:
            partial.rename(out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return out
