"""The flags that only Flax's nlp_seq example has, as ours."""

from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.logs import log
from longloom.common.base.settings import Settings

FLAGS = [
    Flag("model_dir", str, "nlp_seq's name for --workdir."),
    Flag("experiment", str, "nlp_seq's: without --model_dir, train in runs/EXPERIMENT."),
    Flag("num_train_steps", int, "nlp_seq's name for --steps."),
    Flag("eval_frequency", int, "nlp_seq's name for --eval_every."),
    Flag("random_seed", int, "nlp_seq's name for --seed."),
    Flag("weight_decay", float, "nlp_seq's name for optimizer.weight_decay."),
    Flag("max_length", int, "nlp_seq's. It has no effect: no sentence is cut."),
    Flag("num_eval_steps", int, "nlp_seq's. It has no effect: all of --dev is scored."),
]
_PRESET = "reference"


def translate(flags: Flags) -> tuple[Flags, Settings]:
    """Returns the flags in our spelling, and the settings for which we have no flag."""
    theirs, settings = flags.given(FLAGS), {}
    flags = flags.merged("workdir", flags.model_dir or None, "--model_dir")
    flags = flags.with_aliases(
        steps="num_train_steps", eval_every="eval_frequency", seed="random_seed"
    )
    if flags.experiment:
        flags = flags.with_defaults(workdir=f"runs/{flags.experiment}")
    if theirs and flags.preset is None:
        log.info(f"{theirs[0]} belongs to Flax's nlp_seq, so the preset is `{_PRESET}`.")
        flags = flags.replace(preset=_PRESET)
    if flags.max_length is not None:
        log.info("--max_length has no effect: no sentence is cut.")
    if flags.num_eval_steps not in (None, -1):
        log.info("--num_eval_steps has no effect: all of --dev is scored.")
    if flags.weight_decay is not None:
        settings["optimizer.weight_decay"] = flags.weight_decay
    if flags.preset == _PRESET and flags.learning_rate is not None:
        require(flags.learning_rate > 0, "--learning_rate must be positive.")
        settings["schedule.constant"] = flags.learning_rate
        flags = flags.replace(learning_rate=None)
    return flags, settings
