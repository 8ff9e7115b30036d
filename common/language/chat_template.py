"""A model's own chat template: Jinja that turns a conversation into the text that it reads."""

import dataclasses
import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, Self

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from longloom.common.base.errors import UserError, require
from longloom.common.base.files import read_json, write_atomically
from longloom.common.base.text import TextReader
from longloom.datasets.qa.chats import Turn

CONFIG_FILE, JINJA_FILE = "tokenizer_config.json", "chat_template.jinja"
_TOKEN_NAMES = ("bos_token", "eos_token", "pad_token", "unk_token")
# Some templates write today's date into the prompt. A run must read the same ids on every day.
_DATE = datetime.date(2024, 7, 26)


@dataclasses.dataclass(frozen=True)
class ChatTemplate:
    source: str
    tokens: Mapping[str, str]
    """The special tokens that it may name, such as `eos_token`."""

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Takes a folder with Transformers' files. Returns None if they have no template."""
        config = read_json(folder / CONFIG_FILE) if (folder / CONFIG_FILE).is_file() else {}
        source = config.get("chat_template")
        if (folder / JINJA_FILE).is_file():
            source = TextReader().text(folder / JINJA_FILE)
        if isinstance(source, list):
            source = next((x["template"] for x in source if x.get("name") == "default"), None)
        if not source:
            return None
        require(isinstance(source, str), f"{folder / CONFIG_FILE}: chat_template must be text.")
        named = {name: config[name] for name in _TOKEN_NAMES if config.get(name)}
        return cls(
            source, {k: x["content"] if isinstance(x, dict) else x for k, x in named.items()}
        )

    def record(self) -> dict[str, str]:
        return {**self.tokens, "chat_template": self.source}

    def save(self, folder: Path) -> None:
        write_atomically(folder / CONFIG_FILE, json.dumps(self.record(), indent=2).encode())

    def render(self, turns: Sequence[Turn], asks: bool = False) -> str:
        """With `asks`, the text ends where the assistant's next turn starts."""
        messages = [{"role": role, "content": text} for role, text in turns]
        try:
            return self._compiled.render(
                messages=messages, add_generation_prompt=asks, **self.tokens
            )
        except Exception as error:  # A template is a program, and can fail in any way.
            raise UserError(f"The model's chat template fails on a conversation: {error}") from None

    @functools.cached_property
    def _compiled(self) -> jinja2.Template:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        helpers: dict[str, Any] = {"raise_exception": _refuse, "strftime_now": _DATE.strftime}
        return sandbox.from_string(self.source, helpers)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
