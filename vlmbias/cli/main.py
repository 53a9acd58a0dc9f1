"""The `vlmbias` command: its subcommands and exit status."""

import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType

from cyclopts import App, CycloptsError, Group, Parameter

from vlmbias import __version__
from vlmbias.cli.output import fail, say
from vlmbias.errors import InputError, VlmbiasError


def _shown_default(value: object) -> str | None:
    """That a switch is off or a list is empty goes without saying."""
    return None if value is None or value is False or value in ([], ()) else str(value)


app = App(
    name="vlmbias",
    help="Measure which visual cues a vision-language model relies on, and steer that.\n\n"
    "To begin, try: vlmbias measure --stimuli shapes --limit 20\n\nEach command explains its flags with --help.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), json_list=False, json_dict=False, show_default=_shown_default),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)

# A command's module is imported only when it is used, so its line in the list is given here.
_COMMANDS = {
    "Run a model": {
        "measure": "Measure a model's bias, under one prompt or several.",
        "steer": "Find a prompt or learn a change that moves the bias, and test it.",
        "probe": "Remove a cue step by step, to see whether a model needs it.",
        "benchmark": "Compare a model with people on 17 sets, or score the logs of one.",
        "run": "Measure many models and sets, as a study file lists them.",
    },
    "Look inside a model": {
        "inspect": "Find the layers that hold a cue or that matter, or judge their filters.",
        "competence": "Split the figures by whether the stimuli look familiar to a model.",
    },
    "Use stored answers": {
        "score": "Show the figures of a run, or of another tool's log.",
        "compare": "Test whether two or more runs differ.",
        "report": "Write an HTML report, and figures and tables for a paper.",
        "export": "Print a run's trials as CSV.",
        "rescore": "Read stored replies again, with another embedder or judge.",
        "correlate": "Relate the figures of many models to each other.",
    },
    "Stimuli and upkeep": {
        "stimuli": "List, fetch, check, view or make stimulus sets.",
        "selftest": "Check that the fast way of running a model matches the plain way.",
        "cache": "Show or clear the cached image features.",
    },
}
_WITH_SUBCOMMANDS = ("probe", "inspect", "stimuli", "cache")

for _place, (_title, _commands) in enumerate(_COMMANDS.items()):
    _group = Group(_title, sort_key=_place)
    for _rank, (_name, _help) in enumerate(_commands.items()):
        _target = "app" if _name in _WITH_SUBCOMMANDS else _name
        app.command(f"vlmbias.cli.{_name}:{_target}", name=_name, help=_help, group=_group, sort_key=_rank)
app["--help"].group = app["--version"].group = Group("About", sort_key=len(_COMMANDS))


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does so that finished trials are saved."""


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else "dim", stderr=True)


def run(arguments: Sequence[str]) -> int:
    """Run a command and return its exit status."""
    logger, notices = logging.getLogger("vlmbias"), _Notices()
    logger.setLevel(logging.INFO)
    logger.addHandler(notices)
    try:
        status = app(list(arguments), exit_on_error=False, print_error=False) or 0
        sys.stdout.flush()
        return status
    except (InputError, CycloptsError) as error:
        return fail(error, 2)
    except BrokenPipeError:  # the reader has left, as `head` does
        return 1
    except (VlmbiasError, OSError) as error:
        return fail(error)
    except MemoryError:
        return fail("Memory ran out. Finished trials are saved. Try a lower --batch-size or --limit.")
    except KeyboardInterrupt as stop:
        say("Stopped. Finished trials are saved, and the same command goes on from there.", stderr=True)
        return 143 if isinstance(stop, _Terminated) else 130
    finally:
        logger.removeHandler(notices)


def _terminate(number: int, frame: FrameType | None) -> None:
    raise _Terminated


def _buffer_output() -> None:
    """Under PYTHONUNBUFFERED, what a write leaves over, as on a full disk, is dropped with no error."""
    if sys.stdout is None:
        sys.exit("error: Standard output is closed.")
    if isinstance(sys.stdout.buffer, io.RawIOBase):
        buffer = io.BufferedWriter(io.FileIO(sys.stdout.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(buffer, sys.stdout.encoding, sys.stdout.errors, line_buffering=True)


def main() -> None:
    _buffer_output()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Windows redirects to a code page that lacks many letters
    signal.signal(signal.SIGTERM, _terminate)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    status = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:
        # `run` has reported it. Without this, Python tries again at exit, complains, and changes the status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)
