"""Imports a model as a run folder, or exports a run for Transformers, PEFT or llama.cpp.

longloom gpt2_qa convert --source openai-community/gpt2 --workdir runs/gpt2
longloom gpt2_qa convert --workdir runs/faq --export faq_model/
longloom gpt2_qa convert --workdir runs/faq --export faq.gguf --quantize q8_0
"""

from longloom.common.base import settings
from longloom.common.base.errors import require, require_choice
from longloom.common.base.files import PathLike, new_file, new_folder
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import log
from longloom.common.cli.load import CHECKPOINT_FLAG, is_export
from longloom.common.runs.checkpoints import Position
from longloom.common.runs.imported import write_imported
from longloom.common.runs.run_folder import RunFolder
from longloom.gpt2_qa.base_model import (
    REVISION_FLAG,
    at_revision,
    chat_settings,
    fitting_tokenizer,
    open_base_model,
    stored_base_name,
)
from longloom.gpt2_qa.compat import gguf_file, hugging_face, peft
from longloom.gpt2_qa.config import FAMILY, Gpt2Config
from longloom.gpt2_qa.load import load
from longloom.gpt2_qa.presets import preset
from longloom.tokenize.hugging_face import LibraryTokenizer
from longloom.tokenize.load import TOKENIZER_FLAGS, tokenizer_from_flags
from longloom.tokenize.tokenizer import Tokenizer

FLAGS = [
    Flag("workdir", str, "The run folder to make, or to export.", required=True),
    Flag("source", str, "A Hub name, a Hugging Face folder, or a TensorFlow checkpoint's folder."),
    REVISION_FLAG,
    Flag("export", str, "The Hugging Face folder to write, or a file whose name ends in .gguf."),
    Flag("quantize", str, "q8_0 gives a GGUF file 8-bit weights. Default: float32."),
    Flag("adapters", bool, "Export only the LoRA adapters, in PEFT's format.", False),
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
    template = base.template if config.data.chat_template else None
    if tokenizer:
        config = settings.override(config, chat_settings(base, tokenizer, template))
    tensors, assets = dict(base.tensors()), template.save if template else None
    write_imported(workdir, FAMILY, config, tensors, Position(), tokenizer, beside_tokenizer=assets)


def export_model(
    workdir: PathLike,
    output: PathLike,
    *,
    checkpoint: str | int = "best",
    quantize: str | None = None,
    adapters: bool = False,
) -> None:
    """Writes a new Hugging Face folder or GGUF file with LoRA merged in, or the adapters alone."""
    is_gguf = str(output).lower().endswith(".gguf")
    require(is_gguf or quantize is None, "--quantize is for an --export that ends in .gguf.")
    require(not (is_gguf and adapters), "--adapters go into a folder. A GGUF file has them merged.")
    require_choice("--quantize", (quantize or "q8_0").lower(), ["q8_0"])
    if adapters:
        _export_adapters(RunFolder(workdir), output, checkpoint)
    elif is_gguf:
        with new_file(output) as file:
            model, name = (
                load(workdir, checkpoint=checkpoint),
                RunFolder(workdir).path.resolve().name,
            )
            gguf_file.write(file, model, name, quantize is not None)
    else:
        with new_folder(output) as folder:
            hugging_face.write(folder, load(workdir, checkpoint=checkpoint))


def _export_adapters(run: RunFolder, output: PathLike, checkpoint: str | int) -> None:
    config = run.config(FAMILY, Gpt2Config).model
    require(config.lora_rank, f"--adapters: {run.path} was trained without --lora_rank.")
    with new_folder(output) as folder:
        parameters = run.checkpoints.parameters(run.checkpoints.find(checkpoint))
        peft.write(folder, parameters, config, stored_base_name(run))
        model = load(run.path, checkpoint=checkpoint)
        if isinstance(model.tokenizer, LibraryTokenizer) and model.tokenizer.end_token:
            hugging_face.write_tokenizer(folder, model.tokenizer, model)


def main(flags: Flags) -> None:
    if is_export(flags):
        export_model(
            flags.workdir, flags.export, **flags.pick("checkpoint", "quantize", "adapters")
        )
    else:
        require(not (flags.quantize or flags.adapters), "--quantize and --adapters need --export.")
        source, tokenizer = at_revision(flags.source, flags.revision), tokenizer_from_flags(flags)
        import_model(source, flags.workdir, tokenizer=tokenizer, direction=flags.train_type)
    log.info(f"Wrote {flags.export or flags.workdir}.")


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
