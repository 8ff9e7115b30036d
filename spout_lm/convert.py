"""Imports a GPTSAN from TensorFlow or Hugging Face, or exports a run to Hugging Face.

longloom spout_lm convert --source GPTSAN-2.8B-spout_is_uniform/ --workdir runs/gptsan
longloom spout_lm convert --workdir runs/authors --export authors_model/
"""

from longloom.common.base import settings
from longloom.common.base.buckets import locate
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike, new_folder
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import log
from longloom.common.cli.load import CHECKPOINT_FLAG, is_export
from longloom.common.runs.checkpoints import Position
from longloom.common.runs.imported import write_imported
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.pretrained import Tensors
from longloom.spout_lm.compat import hugging_face
from longloom.spout_lm.config import FAMILY, SPOUTS, SpoutConfig
from longloom.spout_lm.pretrained import config_of, fitting_tokenizer, in_parts, open_pretrained
from longloom.tokenize.load import TOKENIZER_FLAGS, load_tokenizer, tokenizer_from_flags
from longloom.tokenize.tokenizer import Tokenizer

FLAGS = [
    Flag("workdir", str, "The run folder to make, or to export.", required=True),
    Flag("source", str, "A TensorFlow checkpoint's folder, or a Hugging Face folder."),
    Flag("export", str, "The Hugging Face folder to write."),
    CHECKPOINT_FLAG,
    *TOKENIZER_FLAGS,
    Flag("spout_vector", str, f"How its spout was trained: {', '.join(SPOUTS[1:])}."),
]


def import_model(
    source: PathLike,
    workdir: PathLike,
    *,
    tokenizer: Tokenizer | None = None,
    spout: str | None = None,
) -> None:
    """Writes a new run folder. Only a few tensors are in memory at a time."""
    base = open_pretrained(source)
    config = config_of(base)
    if spout is not None:
        require(
            spout in SPOUTS and (spout == "none") == (config.model.spout == "none"),
            f"--spout_vector {spout} does not fit {source}, whose spout is {config.model.spout}.",
        )
        config = settings.override(config, {"model.spout": spout})
    write_run(workdir, config, base.tensors(), fitting_tokenizer(base, tokenizer))


def export_model(workdir: PathLike, output: PathLike, *, checkpoint: str | int = "best") -> None:
    """Writes a new folder for Transformers 4.57.6, the last release with this model."""
    config = RunFolder(workdir).config(FAMILY, SpoutConfig)
    base = open_pretrained(workdir, checkpoint)
    with new_folder(output) as folder:
        hugging_face.write(folder, config, base.tensors(), load_tokenizer(locate(workdir)))


def write_run(
    workdir: PathLike, config: SpoutConfig, tensors: Tensors, tokenizer: Tokenizer | None
) -> None:
    write_imported(workdir, FAMILY, config, in_parts(tensors), Position(), tokenizer)


def main(flags: Flags) -> None:
    if is_export(flags):
        export_model(flags.workdir, flags.export, checkpoint=flags.checkpoint)
    else:
        tokenizer = tokenizer_from_flags(flags)
        import_model(flags.source, flags.workdir, tokenizer=tokenizer, spout=flags.spout_vector)
    log.info(f"Wrote {flags.export or flags.workdir}.")


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
