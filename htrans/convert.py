"""Imports a Meliad checkpoint as a run folder, given the gin files that it was trained with.

    longloom htrans convert --source meliad_workdir/ --workdir runs/imported \\
        --gin_file base_htrans.gin --gin_file size/small.gin
"""

from collections.abc import Sequence

from longloom.common.base import settings
from longloom.common.base.bindings import read_bindings
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import log
from longloom.htrans.compat import flags as compat
from longloom.htrans.compat import gin_names
from longloom.htrans.compat.meliad_format import import_checkpoint
from longloom.htrans.presets import preset
from longloom.tokenize.load import load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

FLAGS = [
    Flag("source", str, "A checkpoint_N file, or the folder that holds it.", required=True),
    Flag("workdir", str, "The run folder to make.", required=True),
    Flag("gin_file", list, "Its config files, in order. May be repeated.", [compat.BASE]),
    Flag("gin_param", list, "One more binding, as NAME=VALUE. May be repeated.", []),
    compat.SEARCH_FLAG,
    Flag("tokenizer", str, "The model's tokenizer. Default: that of its dataset."),
]


def import_model(
    source: PathLike,
    workdir: PathLike,
    *,
    gin_files: Sequence[PathLike] = (compat.BASE,),
    gin_params: Sequence[str] = (),
    search_paths: str | None = None,
    tokenizer: Tokenizer | None = None,
) -> None:
    """Writes a new run folder with Meliad's weights, optimizer and step."""
    files, folders = compat.short_names(gin_files), compat.folders(search_paths)
    bindings = read_bindings(files, gin_params, folders)
    rows = {"training.batch_size": gin_names.flag_values(bindings).rows_per_device or 1}
    start = preset(compat.PRESET)
    config = settings.override(start, rows | gin_names.translate(bindings, start))
    import_checkpoint(source, workdir, config, tokenizer)


def main(flags: Flags) -> None:
    import_model(
        flags.source,
        flags.workdir,
        gin_files=flags.gin_file,
        gin_params=flags.gin_param,
        search_paths=flags.gin_search_paths,
        tokenizer=load_tokenizer(flags.tokenizer) if flags.tokenizer else None,
    )
    log.info(f"Wrote {flags.workdir}.")


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
