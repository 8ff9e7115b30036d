"""How likely the trained model finds each of a few answers to one question."""

from collections.abc import Sequence

import numpy as np
import optax
from jaxtyping import Array

from longloom.common.language.weights import placed_for_decoding
from longloom.common.nn.parameters import Parameters
from longloom.common.parallel import compiling
from longloom.gpt2_qa.examples import Example
from longloom.gpt2_qa.load import PairModel
from longloom.gpt2_qa.packing import Row, pack

CANDIDATES = 3
_ANSWER_TOKENS = 12  # After these, a model that knows an answer by heart only recites it.
_QUESTION_TOKENS = (24, 96)


class Reranker:
    def __init__(self, model: PairModel):
        def losses(parameters: Parameters, row: Row) -> Array:
            logits = model.abstract_model.bind(parameters).scored_logits(row)
            return optax.softmax_cross_entropy_with_integer_labels(logits, row.labels)

        self._model, self._parameters = model, placed_for_decoding(model)
        self._losses = compiling.jit(losses, model.mesh)
        rooms = (len(model.prompt_ids("")) + tokens for tokens in _QUESTION_TOKENS)
        self._rooms = [room for room in rooms if room + _ANSWER_TOKENS <= model.position_limit]

    def warm_up(self) -> None:
        for room in self._rooms:
            self._scored(np.zeros(room, int), [np.zeros(1, int)], room)

    def nats(self, question: str, answers: Sequence[str]) -> np.ndarray:
        """A question that is too long to score quickly gives zeros."""
        model, turns = self._model, self._model.turns(question)
        prompt = model.chat.prompt(turns)
        room = next((room for room in self._rooms if len(prompt) <= room), None)
        if room is None:
            return np.zeros(len(answers))
        starts = [model.chat.answer(turns, text)[:_ANSWER_TOKENS] for text in answers]
        return self._scored(prompt, starts, room)

    def _scored(self, prompt: np.ndarray, answers: list[np.ndarray], room: int) -> np.ndarray:
        examples = [Example(np.append(prompt, answer[:-1]), answer) for answer in answers]
        labels, longest = CANDIDATES * _ANSWER_TOKENS, room + _ANSWER_TOKENS
        row = pack(examples, CANDIDATES, room + labels, labels, longest, shared=len(prompt))
        row = row._replace(shared=row.shared[:1])  # So that its length causes no compilation.
        losses = np.asarray(self._losses(self._parameters, row))
        parts = np.split(losses, np.cumsum([len(answer) for answer in answers]))
        return np.array([part.sum() for part in parts[:-1]])
