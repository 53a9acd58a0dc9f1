"""The `vlmbias` command: its subcommands and exit status."""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType

from cyclopts import App, CycloptsError, Parameter

from vlmbias import __version__
from vlmbias.cli.output import say
from vlmbias.errors import InputError, VlmbiasError

app = App(
    name="vlmbias",
    help="Measure which visual cues a vision-language model relies on, and steer that with prompts.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), json_list=False, json_dict=False),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)

for _name in ("measure", "score", "rescore", "compare", "export", "report", "steer", "correlate", "run", "selftest"):
    app.command(f"vlmbias.cli.{_name}:{_name}", name=_name)
for _name in ("probe", "stimuli", "cache"):
    app.command(f"vlmbias.cli.{_name}:app", name=_name)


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
        return app(list(arguments), exit_on_error=False, print_error=False) or 0
    except (InputError, CycloptsError) as error:
        return _fail(error, 2)
    except BrokenPipeError:
        # The reader has left, as `head` does. Without this, Python complains when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (VlmbiasError, OSError) as error:
        return _fail(error, 1)
    except KeyboardInterrupt as stop:
        say("Stopped. Finished trials are saved, and the same command goes on from there.", stderr=True)
        return 143 if isinstance(stop, _Terminated) else 130
    finally:
        logger.removeHandler(notices)


def _fail(error: Exception, status: int) -> int:
    for line in f"error: {error}".splitlines():
        say(line, style="red", stderr=True)
    return status


def _terminate(number: int, frame: FrameType | None) -> None:
    raise _Terminated


def main() -> None:
    signal.signal(signal.SIGTERM, _terminate)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    sys.exit(run(sys.argv[1:]))
