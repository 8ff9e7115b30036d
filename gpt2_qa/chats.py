"""Conversations as ids: in the base model's chat template, or parted by separators."""

import abc
import json
import re
from collections.abc import Sequence

import numpy as np

from longloom.common.base.errors import UserError, require
from longloom.common.language.chat_template import ChatTemplate
from longloom.datasets.qa.chats import ASSISTANT, SYSTEM, USER, Turn
from longloom.gpt2_qa.config import DataConfig
from longloom.tokenize.hugging_face import LibraryTokenizer
from longloom.tokenize.tokenizer import Tokenizer

Turns = Sequence[Turn]
_PROBE = "What is said here."
_NONCHARACTERS = [chr(code) for code in range(0xFDD0, 0xFDF0)]


class ChatFormat(abc.ABC):
    def __init__(self, tokenizer: Tokenizer, system: str | None):
        self.tokenizer, self._system = tokenizer, system
        """Its end token is the one that ends an assistant's turn."""

    @abc.abstractmethod
    def prompt(self, turns: Turns) -> np.ndarray:
        """Returns all that the model reads before it answers."""

    @abc.abstractmethod
    def answer(self, turns: Turns, text: str) -> np.ndarray:
        """Returns what follows that prompt, up to the end token and with it."""

    @abc.abstractmethod
    def _jinja(self) -> str: ...

    def jinja(self) -> str:
        """Returns a chat template that writes the same prompts, for other runtimes."""
        if self._system is None:
            return self._jinja()
        system = f"{{'role': 'system', 'content': {_literal(self._system)} }}"
        return (
            "{%- if messages[0]['role'] != 'system' %}"
            f"{{%- set messages = [{system}] + messages %}}{{%- endif %}}{self._jinja()}"
        )

    def fitted(self, turns: Turns, most: int) -> tuple[np.ndarray, bool]:
        """Returns a prompt of at most that many ids, and whether anything was left out for that.

        The oldest exchanges go first, and then the end of the question.
        """
        kept, ids = list(turns), self.prompt(turns)
        is_cut = len(ids) > most
        while len(ids) > most:
            first, *later = [i for i, turn in enumerate(kept) if turn.role == USER] or [0]
            if later:
                del kept[first : later[0]]
            else:
                own = self.tokenizer.encode(kept[first].text)
                require(len(own), f"The system prompt leaves a question no room in {most:,} ids.")
                head = self.tokenizer.decode(own[: max(0, len(own) + most - len(ids))])
                kept[first] = kept[first]._replace(text=head.decode(errors="ignore"))
            ids = self.prompt(kept)
        return ids, is_cut

    def _with_system(self, turns: Turns) -> Turns:
        if self._system is None or any(turn.role == SYSTEM for turn in turns):
            return turns
        return [Turn(SYSTEM, self._system), *turns]


class Separated(ChatFormat):
    """`question SEPARATOR answer END`, over and over. A system turn joins the next question."""

    def __init__(self, tokenizer: Tokenizer, system: str | None, opening: Sequence[int]):
        super().__init__(tokenizer, system)
        self._opening = opening

    def prompt(self, turns: Turns) -> np.ndarray:
        ids, lead = [*self._opening], ""
        for role, text in self._with_system(turns):
            if role == SYSTEM:
                lead += f"{text}\n\n"
            elif role == USER:
                ids += [*self.tokenizer.encode(lead + text), self.tokenizer.separator_id]
                lead = ""
            else:
                ids += self.answer([], text).tolist()
        return np.array(ids, np.int32)

    def answer(self, turns: Turns, text: str) -> np.ndarray:
        return np.concatenate([self.tokenizer.encode(text), [self.tokenizer.end_id]])

    def _jinja(self) -> str:
        """Only a tokenizer whose separator is its end token is exported."""
        opening, end = (self.tokenizer.to_text(x) for x in (self._opening, [self.tokenizer.end_id]))
        return (
            f"{{{{ {_literal(opening)} }}}}"
            "{% for message in messages %}{{ message['content'] }}"
            "{% if message['role'] == 'system' %}{{ '\\n\\n' }}"
            f"{{% else %}}{{{{ {_literal(end)} }}}}{{% endif %}}{{% endfor %}}"
        )


class Templated(ChatFormat):
    def __init__(self, tokenizer: LibraryTokenizer, system: str | None, template: ChatTemplate):
        self.template, self._library = template, tokenizer
        specials = sorted(tokenizer.special_tokens, key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, specials)) or "(?!)")
        rendered = template.render([Turn(USER, "?"), Turn(ASSISTANT, _PROBE)])
        closing = self._special.search(rendered.partition(_PROBE)[2])
        end = closing[0] if closing else template.tokens.get("eos_token", "")
        super().__init__(tokenizer.ending_with(end) if end in specials else tokenizer, system)

    def prompt(self, turns: Turns) -> np.ndarray:
        turns, cut = self._guarded(self._with_system(turns))
        return self._encoded(self.template.render(turns, asks=True), cut)

    def answer(self, turns: Turns, text: str) -> np.ndarray:
        turns, cut = self._guarded([*self._with_system(turns), Turn(ASSISTANT, text)])
        before, whole = self.template.render(turns[:-1], asks=True), self.template.render(turns)
        # Some templates write a past turn unlike the start of a new one.
        own = whole[len(before) :] if whole.startswith(before) else turns[-1].text
        ids = np.concatenate([self._encoded(own, cut), [self.tokenizer.end_id]])
        return ids[: np.argmax(ids == self.tokenizer.end_id) + 1]

    def _jinja(self) -> str:
        return self.template.source

    def _guarded(self, turns: Turns) -> tuple[Turns, str]:
        """A typed special token stays text: it gets a mark inside, at which the text is cut."""
        said = "".join(turn.text for turn in turns)
        cut = next((mark for mark in _NONCHARACTERS if mark not in said), None)
        if cut is None:
            raise UserError("A conversation holds all of U+FDD0 to U+FDEF, which are no text.")

        def marked(token: re.Match[str]) -> str:
            return token[0][0] + cut + token[0][1:]

        return [Turn(role, self._special.sub(marked, text)) for role, text in turns], cut

    def _encoded(self, text: str, cut: str) -> np.ndarray:
        return np.concatenate([self._library.encode_with_tags(part) for part in text.split(cut)])


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def chat_format(
    tokenizer: Tokenizer, data: DataConfig, template: ChatTemplate | None
) -> ChatFormat:
    if not data.turn_end:
        return Separated(tokenizer, data.system, data.opening)
    if template is None or not isinstance(tokenizer, LibraryTokenizer):
        raise UserError(
            "The model's chat template is missing. Copy tokenizer/tokenizer_config.json back "
            "from a backup, or from its base model."
        )
    return Templated(tokenizer, data.system, template)
