"""Where a run goes if the user names no folder."""

import os
import re
from pathlib import Path
from typing import Any

from vlmbias.observers.base import Observer
from vlmbias.observers.checkpoints.finding import WEIGHTS_SUFFIXES
from vlmbias.observers.opening import split_prefix
from vlmbias.storage.files import user_path
from vlmbias.values import Values


def default_folder(model: Any, stimuli_name: str, name: str | None = None, values: Values | None = None) -> Path:
    """`runs/<model>/<stimuli>`. A model's `name` may be that of a whole series, so its values join it."""
    own = "-".join([name, *(f"{key}-{value}" for key, value in (values or {}).items())]) if name else _short_name(model)
    return Path("runs", *(re.sub(r"[^\w.@+-]+", "-", part).strip("-.") or "unnamed" for part in (own, stimuli_name)))


def _short_name(model: Any) -> str:
    if isinstance(model, os.PathLike):
        model = os.fspath(model)
    elif isinstance(model, Observer):
        model = model.record.model.replace(":", "-")
    elif not isinstance(model, str):
        network = model[0] if isinstance(model, tuple) and model else model
        model = getattr(network, "name_or_path", None) or type(network).__name__
    prefix, name = split_prefix(model)
    has_architecture = prefix == "open_clip" or (prefix in ("timm", "torchvision") and name.endswith(WEIGHTS_SUFFIXES))
    if not has_architecture or Path(name).exists():
        name = user_path(name).resolve().name if Path(name).is_dir() else Path(name).name
    return f"{prefix}-{name}" if prefix else name
