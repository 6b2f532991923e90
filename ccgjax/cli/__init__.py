"""The `ccgjax` command."""

import gc
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import jax

from ccgjax.checks import InputError
from ccgjax.cli.output import say
from ccgjax.cli.parser import parse
from ccgjax.runs import machine
from ccgjax.training.loop import NonFiniteError

#: The commands of each module. Only the one that is needed is imported.
_COMMANDS = {
    "models": ("learn", "forget", "rename", "merge", "export"),
    "predictions": ("predict",),
    "reviewing": ("inspect", "evaluate", "suggest"),
    "experiments": ("run", "sweep", "report"),
    "housekeeping": ("clear-cache",),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 for a mistake in the input, 1 for a failure, 130 for Ctrl-C."""
    if (status := _main(argv)) and jax.distributed.is_initialized():
        sys.stderr.flush()
        os._exit(status)  # at a usual exit, JAX would wait for the other processes
    if argv is None:
        gc.freeze()  # the process is about to end, and collecting its modules would delay that
    return status


def _main(argv: Sequence[str] | None) -> int:
    hook, sys.unraisablehook = sys.unraisablehook, machine.repeat_lost_interrupt
    name = ""
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a label's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            given = parse(argv)
            name = given.pop("command")
            module = next(module for module, names in _COMMANDS.items() if name in names)
            if module not in ("experiments", "housekeeping"):  # which have options for that
                machine.configure(machine.Execution())
            command = getattr(
                importlib.import_module(f"{__name__}.{module}"), name.replace("-", "_")
            )
            return command(given) or 0
    except InputError as error:
        say(f"error: {error}")
        return 2
    except NonFiniteError as error:
        say(f"error: {error}; the last good checkpoint is kept. A lower --learning-rate may help")
        return 1
    except BrokenPipeError:  # as under `head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        say("interrupted" + "; the same command resumes" * (name in ("", "run", "sweep")))
        return 130
    finally:
        sys.unraisablehook = hook


def _show_warning(message: object, *_: Any, **__: Any) -> None:
    if not machine.discard_damaged_program(message):
        say(f"warning: {message}")
