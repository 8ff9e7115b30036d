"""Serves a trained model to OpenAI's clients. With --choices, it gives only stored answers.

longloom gpt2_qa serve --workdir runs/faq --port 8000 --choices faq.csv
"""

from longloom.common.base.flags import Flags
from longloom.common.base.sources import ENCODING_FLAG
from longloom.common.cli.serve import Chooser, run_serve
from longloom.datasets.qa.files import READING_FLAGS
from longloom.gpt2_qa.choices import CHOICE_FLAGS, choices_from_flags, wants_choices
from longloom.gpt2_qa.family import GPT2_QA
from longloom.gpt2_qa.generate import TEMPERATURE_FLAG
from longloom.gpt2_qa.load import PairModel

FLAGS = [TEMPERATURE_FLAG, *CHOICE_FLAGS, *READING_FLAGS, ENCODING_FLAG]


def _chooser(model: PairModel, flags: Flags) -> Chooser | None:
    if not wants_choices(flags):
        return None
    choices = choices_from_flags(model, flags)
    return Chooser(lambda prompt: choices.choose(prompt).record(flags.fallback), choices.warm_up)


if __name__ == "__main__":
    run_serve(GPT2_QA, __doc__, FLAGS, chooser=_chooser)
