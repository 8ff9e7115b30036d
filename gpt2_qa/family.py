"""GPT-2 on pairs, as the shared drivers see it."""

from longloom.common.base.bindings import read_bindings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, write_result
from longloom.common.base.settings import Settings
from longloom.common.cli.family import Arguments, Family
from longloom.common.cli.train import best_score, next_command
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.loop import Outcome
from longloom.common.training.pretrained import Pretrained
from longloom.datasets.qa.files import READING_FLAGS, PairReading
from longloom.gpt2_qa.base_model import REVISION_FLAG, at_revision, open_base_model
from longloom.gpt2_qa.compat import flags as compat
from longloom.gpt2_qa.config import FAMILY, Gpt2Config
from longloom.gpt2_qa.load import load
from longloom.gpt2_qa.presets import PRESETS
from longloom.gpt2_qa.review import print_review, review
from longloom.gpt2_qa.task import PairTask
from longloom.tokenize.load import READ_TAGS_FLAG, TOKENIZER_FLAGS, tokenizer_from_flags

_FLAGS = [
    Flag("base_model", str, "A Hub name, a Hugging Face or TensorFlow folder, or a run."),
    REVISION_FLAG,
    *TOKENIZER_FLAGS,
    READ_TAGS_FLAG,
    *READING_FLAGS,
    *compat.FLAGS,
]
_SYSTEM_FLAG = Flag("system", str, "The system prompt of conversations that have none.")
_SETTING_FLAGS = {
    "data.direction": Flag("train_type", str, "QtoA (default), or AtoQ to write the questions."),
    "data.answer_tokens": Flag("max_answer_len", int, "An answer's most tokens. Default: 160."),
    "data.system": _SYSTEM_FLAG,
    "data.chat_template": Flag(
        "chat_template", bool, "--nochat_template leaves the base's unused."
    ),
    "model.lora_rank": Flag("lora_rank", int, "Freeze the model, and train adapters of this rank."),
    "schedule.warmup_steps": Flag("warmup_steps", int, "Steps over which the rate rises."),
}
_DIRECTION_FLAG = Flag("train_type", str, "QtoA or AtoQ. Default: as the model was trained.")


def _translate(flags: Flags) -> tuple[Flags, Settings]:
    flags = compat.translate(flags.with_aliases(base_model="init_from"))
    require(flags.train, "--train is required: a table of questions and answers, or a dataset.")
    flags = flags.replace(base_model=at_revision(flags.base_model, flags.revision))
    return flags.replace(init_from=flags.base_model, preset=flags.preset or _preset(flags)), {}


def _preset(flags: Flags) -> str:
    rank = flags.lora_rank
    bindings = read_bindings(flags.gin_file, flags.gin_param)
    if rank is None and "model.lora_rank" in bindings:
        rank = bindings["model.lora_rank"].value
    if rank:
        return "lora"
    return "default" if flags.base_model is None else "fine_tune"


def _inherit(source: PathLike) -> tuple[Pretrained, Settings]:
    base = open_base_model(source)
    return base, base.settings


def _arguments(flags: Flags, config: Gpt2Config) -> Arguments:
    has_options = flags.emoji or flags.clean or flags.read_tags
    if has_options and flags.base_model and flags.tokenizer is None:
        flags = flags.replace(tokenizer=open_base_model(flags.base_model).tokenizer_name)
    return {
        "base_model": flags.base_model,
        "tokenizer": tokenizer_from_flags(flags),
        "reading": PairReading.from_flags(flags),
    }


def _conclude(outcome: Outcome) -> None:
    name = "Held-out loss" if outcome.held_out else "Loss on the training pairs"
    write_result(best_score(outcome, name, "loss"))
    if outcome.task.dev.store.shards.tokenizer.has_text:
        print_review(review(outcome.task, RunFolder(outcome.workdir)))
    write_result(next_command(FAMILY, "generate", outcome, "--prompt 'Your question'"))


GPT2_QA = Family(
    presets=PRESETS,
    task=PairTask,
    load=load,
    flags=_FLAGS,
    translate_flags=_translate,
    inherit=_inherit,
    setting_flags=_SETTING_FLAGS,
    arguments=_arguments,
    conclude=_conclude,
    load_flags=[READ_TAGS_FLAG, _DIRECTION_FLAG, _SYSTEM_FLAG],
    load_arguments=lambda flags: {
        "direction": flags.train_type,
        **flags.pick("read_tags", "system"),
    },
)
