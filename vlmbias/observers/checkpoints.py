"""A model on the Hub or in a folder: which exact version it is, and its config, with no weights loaded."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlmbias.errors import InputError, VlmbiasError, first_line
from vlmbias.files import cache_dir, content_key, file_digest, user_path, write_whole

_SETTINGS = (".json", ".jinja", ".txt", ".model", ".py")
_MODEL_FILES = {*_SETTINGS, ".safetensors", ".bin", ".pt", ".pth", ".gguf"}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """The Hub id, or the folder's full path."""
    revision: str
    """The Hub commit, or a digest of the folder's files."""
    config: dict[str, Any]
    config_file: str
    is_local: bool

    @property
    def hub_revision(self) -> str | None:
        """The `revision` to pass to a library's loader."""
        return None if self.is_local else self.revision

    def fetch(self) -> None:
        """Download its files without loading them, leaving out the copies of the weights in other formats."""
        from huggingface_hub import file_exists, snapshot_download

        if not self.is_local:
            with loading(self.name):
                names = "model.safetensors", "model.safetensors.index.json"
                has_safetensors = any(file_exists(self.name, name, revision=self.revision) for name in names)
                patterns = [f"*{suffix}" for suffix in _SETTINGS] + ["*.safetensors" if has_safetensors else "*.bin"]
                snapshot_download(self.name, revision=self.revision, allow_patterns=patterns)


def find_checkpoint(
    name: str, revision: str | None = None, config_files: tuple[str, ...] = ("config.json", "open_clip_config.json")
) -> Checkpoint:
    """Pin a model to its version, and read the first of the config files that it has."""
    folder = user_path(name)
    is_local = folder.is_dir()
    if not is_local and (name.startswith((".", "/", "~")) or folder.exists() or name.count("/") > 1):
        raise InputError(f"There is no model folder {name}.")
    for config_file in config_files:
        path = folder / config_file if is_local else _from_hub(name, revision, config_file)
        if path is None or not path.is_file():
            continue
        try:
            config = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is damaged: {first_line(error)}") from error
        if is_local:
            return Checkpoint(str(folder.resolve()), weights_digest(folder), config, config_file, is_local)
        return Checkpoint(name, path.parent.name, config, config_file, is_local)
    raise InputError(f"{name} is not a model that can be loaded: it has no {config_files[0]}.")


def weights_digest(path: Path) -> str:
    """A digest of a local model's file or folder."""
    files = [path] if path.is_file() else [p for p in sorted(path.glob("[!.]*")) if p.suffix in _MODEL_FILES]
    # Hashing many gigabytes takes a while, so the result is kept for as long as no file is touched.
    stamps = [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns, p.stat().st_ctime_ns) for p in files]
    memo = cache_dir() / "weights" / content_key(stamps)
    with contextlib.suppress(OSError, ValueError):
        return "sha256:" + bytes.fromhex(json.loads(memo.read_bytes())).hex()
    digest = content_key([(p.name, file_digest(p)) for p in files])[:32]
    with contextlib.suppress(OSError):
        write_whole(memo, json.dumps(digest))
    return "sha256:" + digest


@contextlib.contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn a library's failure to load a model into one line."""
    try:
        yield
    except VlmbiasError:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise InputError(f"{name} runs code of its own. If you trust it, add --trust-remote-code.") from error
        kind = VlmbiasError if isinstance(error, MemoryError | RuntimeError) else InputError
        raise kind(f"Cannot load {name}: {first_line(error)}") from error


def _from_hub(name: str, revision: str | None, file: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except errors.GatedRepoError as error:
        raise InputError(f"{name} is gated. Accept its terms on the Hub, then run `hf auth login`.") from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{name} has no revision {revision!r}.") from error
    except errors.RemoteEntryNotFoundError:
        return None
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError, errors.HFValidationError) as error:
        at = f" at revision {revision}" if revision else ""
        raise InputError(
            f"Cannot find the model {name}{at}: it is no folder, is not cached, and the Hub did not give it. "
            "Check its name, your connection and, for a private model, `hf auth login`."
        ) from error


def loaded_checkpoint(model: Any) -> Checkpoint:
    """A torch module that the user has loaded, and may have trained since: its weights say which version it is."""
    import torch

    digest = hashlib.sha256()
    for name, tensor in model.state_dict().items():
        digest.update(name.encode())
        if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
            digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    config = model.config.to_dict() if hasattr(getattr(model, "config", None), "to_dict") else {}
    name = getattr(model, "name_or_path", None) or type(model).__name__
    return Checkpoint(name, "sha256:" + digest.hexdigest()[:32], config, "config.json", is_local=True)
