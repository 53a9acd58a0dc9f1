"""The benchmark's sets under their real file names, with pixels that spell the published ResNet-50's answers."""

import csv
import io
import os
import signal
import tarfile

import numpy as np
from PIL import Image

from vlmbias import Observer
from vlmbias.stimuli import known_card

LABELS = list(known_card("cue-conflict").labels)
KEYS = ("accuracy_difference", "observed_consistency", "error_consistency", "ood_accuracy")
# As measured from the published trials, independently of this package.
PEOPLE = (0.0066, 0.8085, 0.4312, 0.7228)
RESNET = (0.0872, 0.6649, 0.2083, 0.5588)


def rounded(figures):
    return tuple(round(figures[key] if isinstance(figures, dict) else getattr(figures, key), 4) for key in KEYS)


def read_rows(file):
    with file.open(newline="") as lines:
        return list(csv.DictReader(lines))


def write_rows(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="") as lines:
        writer = csv.DictWriter(lines, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def resnet_log(root, name):
    return root / "resnet50" / name / f"{name}_resnet50_session-1.csv"


def files_of(root, name):
    """Each file's content, by its path in the set's archive."""
    files = {}
    for number, row in enumerate(read_rows(resnet_log(root, name))):
        folder = row["category"] if row["condition"] == "NaN" else "dnn/session-1"
        image = Image.new("RGB", (2, 2), (LABELS.index(row["object_response"]), *divmod(number, 256)))
        image.putpixel((1, 1), (len(name), ord(name[0]), ord(name[-1])))  # so that no two sets share a file
        image.save(content := io.BytesIO(), "png")
        files[f"{name}/{folder}/{row['imagename']}"] = content.getvalue()
    return files


def packed(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz", compresslevel=1, format=tarfile.GNU_FORMAT) as tar:
        for name, body in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(body)
            tar.addfile(member, io.BytesIO(body))
    return content.getvalue()


def written(folder, files):
    for name, body in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(body)
    return folder


class Replay(Observer):
    """A classifier that reads its answer off the pixels. It kills its process after $KILL_AFTER images."""

    is_pinned, head_labels = True, LABELS

    def __init__(self):
        self.seen = self.loads = 0
        self.is_loaded = False

    def load(self):
        self.loads, self.is_loaded = self.loads + (not self.is_loaded), True

    def close(self):
        self.is_loaded = False

    def batch_size(self, ability):
        return 512

    def classify(self, images):
        self.seen += len(images)
        if self.seen > float(os.environ.get("KILL_AFTER", "inf")):
            os.kill(os.getpid(), signal.SIGKILL)
        return 5.0 * np.eye(len(LABELS))[[image.getpixel((0, 0))[0] for image in images]]


class ReplayingChat(Observer):
    """The same answers in words. Asked about texture, it always says cat."""

    is_pinned = True

    def generate(self, images, questions):
        answers = [LABELS[image.getpixel((0, 0))[0]] for image in images]
        return [["cat" if "texture" in question.text else answer for question in questions] for answer in answers]
