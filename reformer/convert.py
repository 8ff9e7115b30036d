"""Imports a Trax or Hugging Face Reformer as a run folder, or exports a run to Trax.

longloom reformer convert --source trax_output/ --workdir runs/imported
longloom reformer convert --workdir runs/books --export trax_input/
"""

from collections.abc import Sequence
from pathlib import Path

from longloom.common.base import settings
from longloom.common.base.bindings import read_bindings
from longloom.common.base.buckets import downloaded, locate
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike, new_folder
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import log
from longloom.common.cli.load import CHECKPOINT_FLAG, is_export
from longloom.common.runs.checkpoints import Position
from longloom.common.runs.imported import write_imported
from longloom.common.runs.run_folder import RunFolder
from longloom.reformer.compat import gin_names, hugging_face, trax_format
from longloom.reformer.config import FAMILY, ReformerConfig
from longloom.reformer.model import abstract_model
from longloom.tokenize.load import load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

FLAGS = [
    Flag("workdir", str, "The run folder to make, or to export.", required=True),
    Flag("source", str, "A Trax checkpoint or its folder, or a Hugging Face folder."),
    Flag("export", str, "The folder to write a Trax checkpoint to."),
    CHECKPOINT_FLAG,
    Flag("tokenizer", str, "The imported model's tokenizer. Default: the folder's, else bytes."),
    Flag("gin_file", list, "Trax's bindings. Default: config.gin beside the checkpoint.", []),
    Flag("gin_param", list, "One more binding, as NAME=VALUE. May be repeated.", []),
]
# The schedule is for training further, with --init_from.
_IMPORTED = {"model.lsh_mode": "trax", "schedule.learning_rate": 1e-4, "schedule.warmup_steps": 20}


def import_model(
    source: PathLike,
    workdir: PathLike,
    *,
    tokenizer: Tokenizer | None = None,
    gin_files: Sequence[str | Path] = (),
    gin_params: Sequence[str] = (),
) -> None:
    """Writes a new run folder with the weights of a Trax or Hugging Face model."""
    path = locate(source)
    require(path.exists(), f"--source {source} does not exist.")
    folder = downloaded(path if path.is_dir() else path.parent)
    path = folder if path.is_dir() else folder / path.name
    if (folder / "config.json").exists():
        bound = gin_names.translate(read_bindings(gin_files, gin_params), ReformerConfig())
        config = _config(hugging_face.read_settings(folder) | bound)
        parameters, step = hugging_face.read_parameters(folder), 0
    else:
        file = path / trax_format.CHECKPOINT if path.is_dir() else path
        require(file.exists(), f"{source} has neither config.json nor {trax_format.CHECKPOINT}.")
        weights, step = trax_format.read_checkpoint(file)
        bindings = read_bindings(gin_files or list(folder.glob(trax_format.CONFIG)), gin_params)
        config = _config(trax_format.read_settings(bindings, vocab_size=len(weights[0])))
        parameters = trax_format.to_parameters(weights, config.model, source)
    abstract_model(config.model).check(parameters, source)
    tokenizer = tokenizer or _tokenizer_in(folder)
    position = Position(step=step, trained_length=config.data.sequence_length)
    write_imported(workdir, FAMILY, config, parameters, position, tokenizer)


def export_model(workdir: PathLike, output: PathLike, *, checkpoint: str | int = "best") -> None:
    """Writes a new folder with model.pkl.gz and config.gin for Trax, and the tokenizer."""
    run = RunFolder(workdir)
    config, step = run.config(FAMILY, ReformerConfig).model, run.checkpoints.find(checkpoint)
    with new_folder(output) as folder:
        trax_format.write(folder, config, run.checkpoints.parameters(step), step)
        load_tokenizer(run.path).save(folder / "tokenizer")
    if config.lsh_mode == "strict" and "lsh" in config.kinds:
        log.warning("Trax has no strict LSH, so its outputs will differ somewhat from this run's.")


def _config(changes: dict[str, object]) -> ReformerConfig:
    config = settings.override(ReformerConfig(), _IMPORTED | changes | {"data.sequence_length": 2})
    return settings.override(config, {"data.sequence_length": config.model.position_limit})


def _tokenizer_in(folder: Path) -> Tokenizer:
    for path in (folder / "spiece.model", folder / "tokenizer"):
        if path.exists():
            return load_tokenizer(path)
    log.info(f"{folder} has no tokenizer, so ids are taken as bytes plus 2. See --tokenizer.")
    return load_tokenizer()


def main(flags: Flags) -> None:
    if is_export(flags):
        export_model(flags.workdir, flags.export, checkpoint=flags.checkpoint)
    else:
        import_model(
            flags.source,
            flags.workdir,
            tokenizer=load_tokenizer(flags.tokenizer) if flags.tokenizer else None,
            gin_files=flags.gin_file,
            gin_params=flags.gin_param,
        )
    log.info(f"Wrote {flags.export or flags.workdir}.")


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
