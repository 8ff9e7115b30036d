"""Imports a GPT-2 as a run folder, or exports a run as a folder that Transformers loads.

longloom gpt2_qa convert --source openai-community/gpt2 --workdir runs/gpt2
longloom gpt2_qa convert --workdir runs/faq --export faq_model/
"""

from longloom.common.base.files import PathLike, new_folder
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import log
from longloom.common.cli.load import CHECKPOINT_FLAG, is_export
from longloom.common.runs.checkpoints import Position
from longloom.common.runs.imported import write_imported
from longloom.gpt2_qa.base_model import fitting_tokenizer, open_base_model
from longloom.gpt2_qa.compat import hugging_face
from longloom.gpt2_qa.config import FAMILY
from longloom.gpt2_qa.load import load
from longloom.gpt2_qa.presets import preset
from longloom.tokenize.load import TOKENIZER_FLAGS, tokenizer_from_flags
from longloom.tokenize.tokenizer import Tokenizer

FLAGS = [
    Flag("workdir", str, "The run folder to make, or to export.", required=True),
    Flag("source", str, "A Hub name, a Hugging Face folder, or a TensorFlow checkpoint's folder."),
    Flag("export", str, "The Hugging Face folder to write."),
    CHECKPOINT_FLAG,
    *TOKENIZER_FLAGS,
    Flag("train_type", str, "QtoA or AtoQ, if the imported model was trained on pairs."),
]


def import_model(
    source: PathLike,
    workdir: PathLike,
    *,
    tokenizer: Tokenizer | None = None,
    direction: str | None = None,
) -> None:
    """Writes a new run folder with the weights of a Hugging Face or TensorFlow model."""
    base = open_base_model(source)
    if tokenizer or base.tokenizer_name:
        tokenizer = fitting_tokenizer(base, tokenizer)
    pairs = {"data.direction": direction, "data.plain": False} if direction else {}
    config = preset("fine_tune", {**base.settings, **pairs})
    write_imported(workdir, FAMILY, config, dict(base.tensors()), Position(), tokenizer)


def export_model(workdir: PathLike, output: PathLike, *, checkpoint: str | int = "best") -> None:
    """Writes a new Hugging Face folder, with LoRA adapters merged in."""
    with new_folder(output) as folder:
        hugging_face.write(folder, load(workdir, checkpoint=checkpoint))


def main(flags: Flags) -> None:
    if is_export(flags):
        export_model(flags.workdir, flags.export, checkpoint=flags.checkpoint)
    else:
        tokenizer = tokenizer_from_flags(flags)
        import_model(flags.source, flags.workdir, tokenizer=tokenizer, direction=flags.train_type)
    log.info(f"Wrote {flags.export or flags.workdir}.")


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
