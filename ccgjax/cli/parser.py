"""The command line's grammar."""

import argparse
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ccgjax.checks import InputError, require_one_of
from ccgjax.data.readers.options import TEXT_OPTIONS, ReadOptions
from ccgjax.model.lessons import READING_OPTIONS
from ccgjax.runs.machine import Execution, version
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.options import Option, flag, shown, unqualified
from ccgjax.settings.registry import METHODS, find_method

# The shared options that --help shows.
_USUAL = {
    *("data", "test", "label", "method", "setting", "seeds", "tasks", "epochs", "validation"),
    *("schedule", "schedule_by"),
    *("continue_from", "backbone", "net", "optimiser", "learning_rate"),
}
_MOVED = "where the model's backbone is now, if it has moved"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # Abbreviations would break whenever a new flag made one ambiguous.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def parse(argv: Sequence[str] | None) -> dict[str, Any]:
    """The arguments by name. Options of a run that are not given stay absent."""
    parser = _Parser(prog="ccgjax", description="Online continual learning in JAX.")
    parser.add_argument("--version", action="version", version=str(version("ccgjax")))
    commands = parser.add_subparsers(title="commands", dest="command", required=True)

    def command(name: str, about: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=about, description=about)

    _add_learn(
        command("learn", "Make a model of photos, text or a table, or teach it more."),
        _peek(argv, "learn")[0],
    )
    _add_predict(command("predict", "Label new inputs with a model or a finished run, as CSV."))
    _add_forget(command("forget", "Take examples or classes out of a model, as if never learnt."))
    _add_rename(command("rename", "Rename a model's class. Onto another, it joins the two."))
    _add_merge(command("merge", "Make a model that has learnt what several others have."))
    _add_inspect(command("inspect", "Show what a model knows, or how some data will be read."))
    _add_evaluate(command("evaluate", "Score a model on labelled examples that it has not learnt."))
    _add_suggest(command("suggest", "Choose which of a pile to label next, as CSV for learn."))
    _add_export(command("export", "Write a model as a file that predicts without ccgjax."))
    resumes = "The same command resumes after an interruption."
    _add_run(command("run", f"Train and evaluate a method. {resumes}"), *_peek(argv, "run"))
    _add_sweep(command("sweep", f"Run the grid in a TOML file. {resumes}"))
    _add_report(command("report", "Make tables and plots from runs and sweeps."))
    command("clear-cache", "Delete the decoded data, features and compiled programs in the cache.")

    for name in (
        "learn",
        "predict",
        "forget",
        "rename",
        "merge",
        "inspect",
        "export",
        "evaluate",
        "suggest",
    ):
        about = "run the code that the model or the run names, such as its method"
        commands.choices[name].add_argument("--trust", action="store_true", help=about)

    parsed, unknown = parser.parse_known_args(argv)
    if unknown:
        if parsed.command == "run" and not unknown[0].startswith("-"):
            raise InputError(f"unknown argument {unknown[0]!r}; data is given as --data PATH")
        if parsed.command == "inspect" and unknown[0] == "--data":
            raise InputError(f"inspect takes no --data; write: ccgjax inspect {parsed.data}")
        actions = commands.choices[parsed.command]._actions
        flags = [name for action in actions for name in action.option_strings]
        require_one_of("argument", unknown[0].partition("=")[0], flags)
        raise InputError(f"{unknown[0]} must come after the command")
    return vars(parsed)


def _peek(argv: Sequence[str] | None, command: str) -> tuple[str, bool]:
    """The method, which brings flags of its own, and whether all flags are to be explained."""
    peek = _Parser(add_help=False)
    peek.add_argument("--method", default=Experiment.method)
    known, rest = peek.parse_known_args(argv)
    return known.method if rest[:1] == [command] else Experiment.method, "--help-all" in rest


def _add_run(command: argparse.ArgumentParser, name: str, in_full: bool) -> None:
    command.usage = "%(prog)s [--data NAME_OR_PATH] [--method NAME] [--out FOLDER] [options]"
    command.epilog = "For example: ccgjax run --data birds.csv --label species --method bof"
    method, add = find_method(name), command.add_argument
    if "help_all" not in method.own_options:
        add("--help-all", action="help", help="show every option, of every method")
    add("--out", type=Path, help="the run folder (default: one under runs/)")
    add("--json", action="store_true", help="print the results as JSON")
    others = {} if method.users_name else {k: m.options for k, m in METHODS.items()}
    rare = (
        set()
        if in_full
        else {*Experiment.options(), *Execution.options(), *METHODS["sgd"].shared_options} - _USUAL
    )
    for title, options in [
        ("experiment", Experiment.options()),
        ("execution", Execution.options()),
    ]:
        left = {k: option for k, option in options.items() if k not in method.own_options}
        _add_options(command, title, {"": left}, rare)
    if in_full:
        _add_options(command, "method", others or {name: method.options})
    else:  # other methods' flags are still parsed, to say that they do not apply
        every = {k: v for options in others.values() for k, v in options.items()}
        hidden = (every.keys() - method.options.keys()) | rare - {
            *unqualified(dict.fromkeys(method.parameters.values()))
        }
        _add_options(command, name, {name: every | method.options}, hidden)


def _add_learn(command: argparse.ArgumentParser, name: str) -> None:
    command.usage = "%(prog)s MODEL INPUT [INPUT ...] [options]"
    command.epilog = "For example: ccgjax learn intents tickets.csv --label intent"
    add, absent = command.add_argument, argparse.SUPPRESS
    add("model", type=Path, help="the model's file")
    add(
        "inputs",
        type=Path,
        nargs="+",
        help="folders with a folder for each class, images or tables",
    )
    add("--class", metavar="NAME", help="the class of all these images or sentences")
    ids = "the columns that identify a table's rows. The model remembers them"
    add("--id-column", metavar="NAME", nargs="+", action="extend", help=ids)
    add("--keep-last", metavar="N", help='from now on, keep only the latest N examples, or "all"')
    _add_known_rows(command)
    method = "for a new model (default: blend, or for a table committee). Its options work too"
    add("--method", metavar="NAME", default=absent, help=method)
    backbone = "for a new model (default: dinov2-small, or for text all-MiniLM-L6-v2)"
    add("--backbone", metavar="NAME", default=absent, help=f"{backbone}; later, {_MOVED}")
    _add_reading(command, READING_OPTIONS)
    order = "for a new model, learn each lesson in a random order, or as it is given"
    add("--shuffle", action=argparse.BooleanOptionalAction, default=absent, help=order)
    methods = [*METHODS.values(), find_method(name)]
    every = {k: v for m in methods for k, v in m.options.items() if k != "backbone"}
    _add_options(command, "method", {"": every}, hidden=every.keys() - {"backbone_size"})


def _add_forget(command: argparse.ArgumentParser) -> None:
    add, classes = command.add_argument, "whole classes, in place of inputs"
    add("model", type=Path, help="the model's file")
    add(
        "inputs",
        nargs="*",
        help="files or folders as learn takes them, sentences, or names from inspect",
    )
    add("--class", dest="classes", nargs="+", action="extend", default=[], help=classes)
    add("--id", dest="ids", nargs="+", action="extend", default=[], help="examples, by their ids")
    add("--before", metavar="DATE", help="all that was learnt before a date, such as 2026-06-01")
    add("--dry-run", action="store_true", help="list what would be forgotten, and change nothing")
    _add_reading(command, READING_OPTIONS)


def _add_rename(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, help="the model's file")
    command.add_argument("old", help="the class's name")
    command.add_argument("new", help="its new name")


def _add_merge(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("models", type=Path, nargs="+", help="their files. Where labels differ, the later counts")
    add("--out", type=Path, required=True, help="a new file, or one of those")
    _add_known_rows(command)


def _add_known_rows(command: argparse.ArgumentParser) -> None:
    rows = "a table's rows that equal known ones are the same examples, or new ones"
    help = f"{rows}. same also confirms a change of many labels"
    command.add_argument("--known-rows", choices=["same", "new"], help=help)


def _add_export(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, help="the model's file")
    command.add_argument("file", type=Path, help="a name that ends in .onnx or .jax")
    command.add_argument("--backbone", metavar="FOLDER", help=_MOVED)
    _add_priors(command)


def _add_priors(command: argparse.ArgumentParser) -> None:
    about = (
        "follow how often each class has come, or count all alike (default: "
        "observed, but uniform for photos)"
    )
    command.add_argument("--priors", choices=["observed", "uniform"], help=about)


def _add_reading(command: argparse.ArgumentParser, names: Sequence[str]) -> None:
    _add_options(command, "reading", {"": {name: Experiment.options()[name] for name in names}})


def _add_inspect(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", help="a model, or else data: a file, a folder or a name")
    names = ["test", *(name for name in ReadOptions._fields if name in Experiment.options())]
    _add_reading(command, names)
    _add_html(command)


def _add_evaluate(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", type=Path, help="the model's file")
    add("inputs", type=Path, nargs="+", help="labelled examples, as learn takes them")
    add("--class", metavar="NAME", help="the class of all these images or sentences")
    add(
        "--known-rows", choices=["same", "new"], help="new scores even those that equal learnt ones"
    )
    add("--json", action="store_true", help="print the results as JSON")
    add("--backbone", metavar="FOLDER", help=_MOVED)
    _add_html(command)
    _add_priors(command)
    _add_reading(command, READING_OPTIONS)


def _add_suggest(command: argparse.ArgumentParser) -> None:
    command.epilog = (
        "For example: ccgjax suggest birds pile/ > next.csv. Fill in its labels, and learn it."
    )
    add = command.add_argument
    add("model", type=Path, help="the model's file, which need not exist yet")
    add("pile", type=Path, help="a folder of photos, a table, or a .txt of sentences")
    add("-n", type=int, default=20, metavar="N", help="how many to choose (default: 20)")
    add("--backbone", metavar="NAME", help=f"the one that a new model will have, or {_MOVED}")
    _add_html(command)
    _add_reading(command, TEXT_OPTIONS)


def _add_html(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--html", type=Path, metavar="FILE", help="also write a page with pictures"
    )


def _add_predict(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", type=Path, help="a model's file, or a run folder")
    add(
        "inputs",
        type=Path,
        nargs="+",
        help="images, folders, tables, text or arrays. - answers each line of standard input",
    )
    reject = "give no label to an input whose familiarity is below this, such as 0.05"
    add("--reject", type=float, metavar="X", help=reject)
    add("--backbone", metavar="FOLDER", help=_MOVED)
    add("--task", type=int, metavar="N", help="for a run that had task labels; the first is 0")
    add("--seed", type=int, metavar="N", help="which of the run's seeds (default: the first)")
    add("--all", action="store_true", help="add a column of probabilities for each class")
    _add_priors(command)
    _add_options(command, "text tables", {"": {k: Experiment.options()[k] for k in TEXT_OPTIONS}})


def _add_sweep(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", type=Path, help="the sweep file")
    add("--out", type=Path, help="the sweep's folder (default: the file's name under runs/)")
    add("--dry-run", action="store_true", help="list the cells and their status, and run nothing")
    only = "just the matching cells, as in: --only method=er,sgd seed=0"
    add("--only", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help=only)
    add("--workers", type=int, default=1, metavar="N", help="local processes (default: 1)")
    add("--slurm", action="store_true", help="submit the cells to Slurm, and wait for them")
    _add_options(command, "execution", {"": Execution.options()})


def _add_report(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("folders", type=Path, nargs="+", help="run folders and sweep folders")
    add("--out", type=Path, help="where to write (default: report/ in the first folder)")
    add(
        "--baseline",
        metavar="NAME",
        help="a method or a row to compare with (default: er, or the first)",
    )
    moved: Any = {"nargs": "+", "action": "extend", "default": [], "metavar": "OPTION"}
    add("--columns", **moved, help="methods' options that get columns, as in: --columns memory")
    add(
        "--rows", **moved, help="options of the data or stream that get rows, as in: --rows setting"
    )
    formats = ["markdown", "latex", "csv"]
    add("--format", choices=formats, default="markdown", help="which to print; all are written")


def _add_options(
    command: argparse.ArgumentParser,
    title: str,
    owners: Mapping[str, Mapping[str, Option]],
    hidden: Container[str] = (),
) -> None:
    """One flag for each option of the given owners."""
    group = command.add_argument_group(title)
    for name in dict.fromkeys(name for options in owners.values() for name in options):
        users = [owner for owner, options in owners.items() if name in options]
        text = (option := owners[users[0]][name]).help.replace("those below", ", ".join(METHODS))
        if option.default is not None and option.type is not bool:
            text += f" (default: {shown(option.default)})"
        others = [owner for owner in owners if owner not in users]
        if others:
            text += (
                f" [{'not ' * (len(others) < len(users))}{', '.join(min(users, others, key=len))}]"
            )
        words = [{int: "N", float: "X", str: "TEXT"}.get(option.type), *option.choices]
        if len(metavar := "|".join(filter(None, words))) > 20:
            metavar, text = "NAME", f"{', '.join(option.choices)}: {text}"
        shape: Any = {"metavar": metavar, "nargs": "+" if option.many else None}
        if option.type is bool:
            on_or_off = argparse.BooleanOptionalAction
            shape = {"action": "store_true" if option.default is False else on_or_off}
        text = argparse.SUPPRESS if name in hidden else text.replace("%", "%%")
        group.add_argument(flag(name), help=text, default=argparse.SUPPRESS, **shape)
