"""The 17 sets of the human benchmark. Most have no known checksum, so they are told by their images' names."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from vlmbias.errors import InputError, unknown
from vlmbias.formats import counted, listed
from vlmbias.stimuli.cards import Card, InBenchmark, known_cards
from vlmbias.stimuli.images import is_image
from vlmbias.stimuli.levels import level_key
from vlmbias.stimuli.reading.archives import ARCHIVE_SUFFIX, unpack
from vlmbias.storage.downloads import Download, copy_files, fetch_checked, folders_near
from vlmbias.storage.folders import build_once, remove_built

_PREFIX = re.compile(r"\d+_(?P<code>[^_]+)_[^_]+_(?P<level>[^_]+)_(?P<label>[^_]+)_\d+_.+")
_WORDNET_ID = re.compile(r"n\d{8}")


class Shown(NamedTuple):
    """An image of the benchmark, as its name says. The level is blank in a set that has none."""

    id: str
    level: str
    label: str

    def __str__(self) -> str:
        return f"{self.id} (level {self.level})" if self.level else self.id


class BenchmarkSet:
    def __init__(self, card: Card, facts: InBenchmark) -> None:
        self.card, self.facts, self.name = card, facts, facts.name
        self.levels = card.levels or ("",)
        self.counted_levels = tuple(level for level in self.levels if level not in facts.left_out)
        self._spellings = {level_key(level): level for level in card.levels}

    @property
    def archive(self) -> Download:
        download = self.facts.download or self.card.download
        assert download is not None
        return download

    def level(self, spelled: str) -> str:
        """As the card spells it, if the card has it."""
        return self._spellings.get(level_key(spelled), spelled) if self._spellings else ""

    def read_name(self, stem: str, label: str = "", level: str = "") -> Shown:
        """The label and the level are for a name that doesn't hold its own."""
        if prefix := _PREFIX.fullmatch(stem):
            label, level = prefix["label"], prefix["level"]
        return Shown(image_id(stem), self.level(level), label)

    def read_path(self, path: str) -> Shown:
        return self.read_name(PurePosixPath(path).stem, PurePosixPath(path).parent.name)

    def has_name(self, stem: str) -> bool:
        """Whether a name could be of this set, going by its form alone."""
        if prefix := _PREFIX.fullmatch(stem):
            return prefix["code"] == self.facts.code and self.level(prefix["level"]) in self.levels
        is_in_class_folders = not self.archive.pattern.startswith("session-")
        return is_in_class_folders and bool(re.fullmatch("-".join([r"[a-z]+\d+"] * len(self.card.cues)), stem))

    def check_images(self, folder: Path, wanted: Collection[Shown] = ()) -> None:
        self.check_paths(sorted(self.archive.files_in(folder)), folder, wanted)

    def check_paths(self, paths: Sequence[str], folder: Path, wanted: Collection[Shown] = ()) -> None:
        """Refuse any but exactly the images that people saw. If those are given, the message can name them."""
        if names_digest(found := list(map(self.read_path, paths))) == self.facts.names_digest:
            return
        if not paths:
            raise InputError(f"{folder} has no images like {self.archive.pattern}, as {self.name} does.")
        refuse_other_set(self, [PurePosixPath(path).stem for path in paths], f"{folder} holds images")
        raise InputError(f"{folder} is not the benchmark's {self.name}: {self.differences(found, wanted)}.")

    def differences(self, found: Collection[Shown], wanted: Collection[Shown] = ()) -> str:
        """In words, how these images differ from the set's."""
        times, faults = Counter(found), []
        if twice := [str(image) for image, count in times.items() if count > 1]:
            faults.append(f"it has {listed(twice, 3)} more than once")
        if wanted and (strange := sorted(times.keys() - wanted)):
            faults.append(f"people never saw {listed([f'the {each.label} {each}' for each in strange], 3)}")
        levels = {image.level for image in found}
        if lost := [level for level in self.card.levels if level not in levels]:
            faults.append(f"it lacks the level {listed(lost, 8)}")
        if missing := [str(image) for image in sorted(set(wanted) - times.keys()) if image.level not in lost]:
            faults.append(f"it lacks {counted(len(missing), 'image')}: {listed(missing, 3)}")
        if not wanted:
            faults += self._uneven(Counter((image.level, image.label) for image in times), lost)
        return "; ".join(faults) or "its images have other names than those that people saw"

    def _uneven(self, counts: Counter[tuple[str, str]], lost: Collection[str]) -> list[str]:
        """Every set has as many images of each label at each level."""
        cells = [(level, label) for level in self.levels for label in self.card.labels]
        each = self.facts.images // len(cells)
        return [
            f"it has {counted(counts[level, label], 'image')} of {label}{level and f' at level {level}'}, not {each}"
            for level, label in cells
            if counts[level, label] != each and level not in lost
        ][:3]

    def download(self, wanted: Collection[Shown] = (), import_command: str = "") -> Path:
        """The cached folder of the benchmark's archive."""
        command = import_command or f"vlmbias stimuli fetch {self.card.name} --from PATH"
        return fetch_checked(self.archive, partial(self.check_images, wanted=wanted), command)

    def find_copy(self, local: Path) -> Path | None:
        """The folder of images in a folder or an archive that has the set's name, at or below `local`."""
        if not local.exists():
            raise InputError(f"{local} does not exist.")
        near = folders_near(local) if local.is_dir() else []
        archives = [path for folder in near for path in sorted(folder.glob("*")) if ARCHIVE_SUFFIX.search(path.name)]
        places = [*near, *archives] if near else [local]
        named = [path for path in places if ARCHIVE_SUFFIX.sub("", path.absolute().name) in (self.name, self.card.name)]
        if folder := next(filter(None, map(self._images_in, named)), None):
            return folder
        for path in named:  # a folder of that name with no images holds logs or a run
            if path.is_file() or any(is_image(file.name) for file in path.rglob("*")):
                layout = f"{self.archive.folder}/{self.archive.pattern}"
                raise InputError(f"{path} is not the benchmark's {self.name}, whose images lie at {layout}.")
        return None

    def import_copy(self, local: Path) -> Path:
        """Put a copy into the cache, in place of any that is there."""
        if not (folder := self.find_copy(local) or self._images_in(local)):
            raise InputError(f"{local} holds no copy of {self.name}. Give its folder or its archive.")
        self.check_images(folder)
        if folder.resolve() != self.archive.path.resolve():
            remove_built(self.archive.path)
        return build_once(self.archive.path, lambda into: copy_files(self.archive.files_in(folder), into))

    def _images_in(self, path: Path) -> Path | None:
        root = path if path.is_dir() else unpack(path)
        # Unpacking drops the folders that only wrap another, which may be all of them.
        above = [root.parent] if root.name.startswith("session-") and path.is_file() else []
        return next((folder for folder in (root / "dnn", root, *above) if self.archive.files_in(folder)), None)


@cache
def benchmark_sets() -> dict[str, BenchmarkSet]:
    """By model-vs-human's names."""
    sets = [BenchmarkSet(card, card.benchmark) for card in known_cards() if card.benchmark]
    return {each.name: each for each in sorted(sets, key=lambda each: (bool(each.card.levels), each.name))}


def benchmark_set(name: str) -> BenchmarkSet | None:
    """By model-vs-human's name or by its card's, in any case."""
    sets = benchmark_sets().values()
    return next((each for each in sets if name.casefold() in (each.name.casefold(), each.card.name)), None)


def chosen_sets(names: Iterable[str]) -> list[BenchmarkSet]:
    """In the benchmark's order. No names stand for all."""
    found = {name: benchmark_set(name.strip()) for name in names}
    if strange := [name for name, own in found.items() if own is None]:
        raise unknown("set of the benchmark:", strange[0], benchmark_sets())
    return [each for each in benchmark_sets().values() if not found or each in found.values()]


def refuse_other_set(claimed: BenchmarkSet, stems: Iterable[str], subject: str) -> None:
    """Refuse names that have the form of another set's. `subject` begins the message, as in `x.csv is a log`."""
    strange = next((stem for stem in stems if not claimed.has_name(stem)), None)
    if strange and (others := [each.name for each in benchmark_sets().values() if each.has_name(strange)]):
        raise InputError(f"{subject} of {' or '.join(others)}, and not of {claimed.name}: it has {strange}.")


def image_id(stem: str) -> str:
    """The last field of a name, or the last two if the first of them is a WordNet id."""
    fields = stem.split("_")
    return "_".join(fields[-2:]) if len(fields) > 1 and _WORDNET_ID.fullmatch(fields[-2]) else fields[-1]


def names_digest(images: Iterable[Shown]) -> str:
    """The SHA-256 of the lines `id,level,label`, sorted."""
    return hashlib.sha256("".join(sorted(f"{','.join(image)}\n" for image in images)).encode()).hexdigest()
