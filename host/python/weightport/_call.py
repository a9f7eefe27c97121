"""A command with its arguments, and the host that is kept to run it."""

import functools
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from . import _native
from ._errors import warn
from ._options import PATHS, Progress, texts_of
from ._tree import Tree

os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork_in_parent,
    after_in_child=_native.after_fork_in_child,
)

Argument = str | Tree


@functools.lru_cache(maxsize=4)
def load_host(plugins: tuple[str, ...], mark: str) -> _native.Host:
    """With `mark` in the key, a plugin that is added or a recipe that is edited gives a new host."""
    return _native.Host(plugins)


def argument_of(value: object) -> Argument:
    if isinstance(value, Mapping):
        return Tree(value)
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"expected a path or a state dict, not {type(value).__name__}")
    return os.fsdecode(value)


def operand_of(argument: Argument) -> _native.Operand:
    return argument.operand() if isinstance(argument, Tree) else _native.Operand.of_text(argument)


def absolute(argument: Argument) -> Argument:
    if isinstance(argument, Tree) or argument.startswith("/") or re.match(r"[\w+-]+:/", argument):
        return argument
    return os.path.join(os.getcwd(), argument)


@dataclass(frozen=True)
class Call:
    """It holds text and trees alone, so it can be pickled."""

    command: str
    arguments: list[Argument]
    options: list[tuple[str, Argument]]

    @classmethod
    def of(cls, command: str, arguments: Sequence[object], keywords: Mapping[str, Any]) -> Self:
        known = {*_native.options_of(command), "plugins", "progress"}
        options: list[tuple[str, Argument]] = []
        for name, value in keywords.items():
            if name not in known:
                raise TypeError(f"unexpected keyword argument {name!r}")
            if name == "template" and value is not None:
                options.append((name, argument_of(value)))
            elif name != "progress":
                options += [(name, text) for text in texts_of(name, value)]
        return cls(command, [argument_of(value) for value in arguments], options)

    def from_anywhere(self) -> Self:
        """The same call, whatever the working directory becomes."""
        options = [(name, absolute(value) if name in PATHS else value) for name, value in self.options]
        return replace(self, arguments=[absolute(value) for value in self.arguments], options=options)

    def host(self) -> _native.Host:
        plugins = tuple(str(value) for name, value in self.options if name == "plugins")
        host = load_host(plugins, _native.Host.mark(plugins))
        if not self.command.startswith("plugins"):  # whose reports list them
            warn(host.warnings())
        return host

    def invocation(self, progress: Progress | None = None) -> _native.Invocation:
        invocation = _native.Invocation(
            self.command, [operand_of(value) for value in self.arguments], progress
        )
        for name, value in self.options:
            if isinstance(value, Tree):
                invocation.set_template(value.operand())
            elif name != "plugins":
                invocation.set(name, value)
        return invocation


def run(
    command: str, arguments: Sequence[object], keywords: Mapping[str, Any]
) -> tuple[bool, dict[str, Any]]:
    """Whether the command line would exit with 0, and its report."""
    call = Call.of(command, arguments, keywords)
    is_success, text = call.host().run(call.invocation(keywords.get("progress")))
    report = json.loads(text)
    warn_of(report)
    return is_success, report


def warn_of(report: Mapping[str, Any]) -> None:
    warn(report.get("warnings", []))
    warn(f"the output is inexact: {sentence}" for sentence in report.get("inexact", []))
    for converted in report.get("converted", []):
        warn(f"{converted['input']!r}: {sentence}" for sentence in converted.get("warnings", []))
    warn(f"{failed['input']!r} was not converted: {failed['error']}" for failed in report.get("failed", []))
