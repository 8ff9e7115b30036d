"""Turns a function into a tool: private flags, help, and errors without a traceback."""

import dataclasses
import io
import json
import os
import signal
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

from absl import flags as absl_flags

from longloom.common.base.errors import Interrupted, UserError, require, suggestion
from longloom.common.base.logs import show_logs
from longloom.common.base.terminal import STDERR, STDOUT, shown

_DEFINERS: dict[type, Callable[..., Any]] = {
    str: absl_flags.DEFINE_string,
    int: absl_flags.DEFINE_integer,
    float: absl_flags.DEFINE_float,
    bool: absl_flags.DEFINE_boolean,
    list: absl_flags.DEFINE_multi_string,
}


@dataclasses.dataclass(frozen=True)
class Flag:
    """A flag of kind `list` may be repeated, and collects strings."""

    name: str
    kind: type
    help: str
    default: Any = None
    required: bool = False
    positional: bool = False
    """Whether a list also collects the arguments that belong to no flag."""


class Flags(SimpleNamespace):
    """The values of a command's flags. They are never changed: a translation makes new ones."""

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"--{name} cannot be set. Use `replace`.")

    def get(self, name: str, default: Any = None) -> Any:
        """Returns a flag that only some tools have."""
        return getattr(self, name, default)

    def pick(self, *names: str) -> dict[str, Any]:
        """Returns these flags as the keyword arguments of the same names."""
        return {name: getattr(self, name) for name in names}

    def given(self, flags: Iterable[Flag]) -> list[str]:
        """Returns those of these flags that have a value, as they are typed."""
        return [f"--{flag.name}" for flag in flags if self.get(flag.name) is not None]

    def replace(self, **values: Any) -> "Flags":
        return Flags(**vars(self) | values)

    def with_defaults(self, **values: Any) -> "Flags":
        """Fills in the flags that are missing or empty."""
        return self.replace(**{name: self.get(name) or value for name, value in values.items()})

    def merged(self, name: str, value: Any, spelling: str) -> "Flags":
        """Gives a flag the value that came under another spelling, unless the two conflict."""
        if value is None:
            return self
        ours = getattr(self, name)
        require(ours in (None, value), f"{spelling} ({value}) and --{name} ({ours}) conflict.")
        return self.replace(**{name: value})

    def with_aliases(self, **aliases: str) -> "Flags":
        """Takes `ours="theirs"` for each flag that has another name."""
        flags = self
        for name, alias in aliases.items():
            flags = flags.merged(name, getattr(self, alias), f"--{alias}")
        return flags


def parse_flags(flags: Sequence[Flag], arguments: Sequence[str]) -> Flags:
    values = absl_flags.FlagValues()
    for flag in flags:
        _DEFINERS[flag.kind](flag.name, flag.default, flag.help, flag_values=values)
    try:
        _, *rest = values(["tool", *arguments])
    except absl_flags.UnrecognizedFlagError as error:
        hint = suggestion(f"--{error.flagname}", [f"--{flag.name}" for flag in flags])
        raise UserError(f"--{error.flagname} is not a flag. {hint or 'See --help.'}") from None
    except absl_flags.Error as error:
        raise UserError(f"{error}.") from None
    for flag in (flag for flag in flags if flag.positional):
        values[flag.name].value, rest = [*(values[flag.name].value or []), *rest], []
    if rest:
        raise UserError(
            f"{rest[0]!r} belongs to no flag. Quote a glob, or a value that has spaces in it."
        )
    for flag in flags:
        given = values[flag.name]
        require(given.present or not flag.required, f"--{flag.name} is required. {flag.help}")
    return Flags(**values.flag_values_dict())


def run_tool(
    description: str | None,
    flags: Sequence[Flag],
    act: Callable[[Flags], object],
    arguments: Sequence[str] | None = None,
) -> None:
    """Parses the command line and calls `act`. A user's mistake ends with exit status 2.

    Of two flags with one name, the later counts.
    """
    flags = list({flag.name: flag for flag in flags}.values())
    arguments = sys.argv[1:] if arguments is None else arguments
    show_logs()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Results are UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        if "--help" in arguments or "-h" in arguments:
            print(_help(description or "", flags))
        else:
            act(parse_flags(flags, arguments))
        sys.stdout.flush()
    except UserError as error:
        _fail(str(error))
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except Interrupted as stop:
        print(shown(str(stop), STDERR), file=sys.stderr)
        sys.exit(128 + stop.signal_number)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def write_result(text: str) -> None:
    """Writes to standard output at once."""
    sys.stdout.buffer.write(shown(text, STDOUT).encode(errors="surrogateescape"))
    sys.stdout.buffer.flush()


def write_json(record: object, indent: int | None = None) -> None:
    write_result(json.dumps(record, ensure_ascii=False, indent=indent) + "\n")


def command(folder: str, tool: str) -> str:
    """Returns how to start a tool, in the way that this one was started."""
    if "BUILD_WORKING_DIRECTORY" in os.environ:
        return f"./bazel run //{folder}:{tool} --"
    return f"longloom {folder} {tool}"


def _fail(message: str) -> NoReturn:
    print(shown(f"Error: {message}", STDERR), file=sys.stderr)
    sys.exit(2)


def _help(description: str, flags: Sequence[Flag]) -> str:
    width = max((len(flag.name) for flag in flags), default=0) + 6
    lines = [description.strip(), ""]
    for flag in flags:
        notes = [flag.help]
        if flag.required:
            notes.append("Required.")
        elif flag.default not in (None, False, []):
            default = ", ".join(flag.default) if flag.kind is list else flag.default
            notes.append(f"Default: {default}.")
        name = f"  --{flag.name}".ljust(width)
        lines += textwrap.wrap(
            " ".join(notes), 100, initial_indent=name, subsequent_indent=" " * width
        )
    return "\n".join(lines)
