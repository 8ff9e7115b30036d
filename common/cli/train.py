"""The driver of every `train` tool: flags become a config and arguments for the public `train`."""

import shlex
from collections.abc import Callable
from typing import Any

from longloom.common.base import settings
from longloom.common.base.bindings import read_bindings
from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags, command, run_tool, write_json, write_result
from longloom.common.base.logs import log
from longloom.common.base.settings import Settings
from longloom.common.base.shard import WHOLE
from longloom.common.base.sources import ENCODING_FLAG
from longloom.common.cli.family import GIN_PARAM_FLAG, Arguments, Family
from longloom.common.hardware import GPU_FLAG, HARDWARE_FLAGS, Hardware
from longloom.common.language.compressors import COMPRESSORS
from longloom.common.language.generation import generate
from longloom.common.language.network import DEFAULT_TOKENS
from longloom.common.language.sampling import Sampling
from longloom.common.parallel.meshes import describe_mesh
from longloom.common.parallel.processes import PROCESS_FLAGS, leads
from longloom.common.runs.metrics import METRICS_FILE, add_sample, read_rows
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.config import Config, with_implied
from longloom.common.training.loop import Outcome, training_mesh
from longloom.common.training.memory import step_bytes
from longloom.common.training.optimizers import OPTIMIZERS
from longloom.common.training.pretrained import open_run
from longloom.common.training.step import TrainStep
from longloom.common.training.task import Task

_SAMPLING = Sampling(temperature=0.9, top_p=0.95)  # Colder, a model with matches repeats itself.
_SHOWN_CHARACTERS, _JOINT = 300, "▶"
_SETTING_FLAGS = {
    "training.steps": Flag("steps", int, "The total number of steps, those already done included."),
    "training.minutes": Flag("minutes", float, "A time budget, in place of --steps."),
    "training.batch_size": Flag("batch_size", int, "Rows in a step, over all devices."),
    "training.accumulate": Flag("accumulate", int, "Take a step's rows in this many passes."),
    "schedule.learning_rate": Flag("learning_rate", float, "The peak of the schedule."),
    "optimizer.name": Flag("optimizer", str, f"One of {', '.join(OPTIMIZERS)}."),
    "training.seed": Flag("seed", int, "Decides the first weights, the data order and dropout."),
    "training.eval_every": Flag("eval_every", int, "Steps between held-out evaluations."),
    "training.save_every": Flag("save_every", int, "Steps between checkpoints."),
    "training.profile": Flag("profile", bool, "Save a JAX trace of a few steps in the run folder."),
}


def run_train(family: Family[Any], train: Callable[..., Outcome], description: str | None) -> None:
    def main(flags: Flags) -> None:
        config, arguments = resolve(family, flags)
        hardware = arguments["hardware"]
        if flags.dry_run:
            task, _ = family.prepare(config, **arguments)
            _print_dry_run(task, hardware)
            return
        outcome = train(config, **arguments)
        if leads() and family.conclude:
            family.conclude(outcome)
        elif leads():
            _print_sample(family, outcome, hardware)

    run_tool(description, train_flags(family), main)


def train_flags(family: Family[Any]) -> list[Flag]:
    return [
        Flag("workdir", str, "The run folder, to start or resume. Default: one under runs/."),
        Flag("train", str, "Training data: a file, folder or quoted glob, raw or prepared."),
        Flag("dev", str, "Held-out data. Default: a part of --train, never trained on."),
        ENCODING_FLAG,
        Flag("preset", str, f"One of {', '.join(family.presets)}."),
        Flag("dry_run", bool, "Print the settings, parameter count and memory, and stop.", False),
        *_SETTING_FLAGS.values(),
        *family.setting_flags.values(),
        Flag("init_from", str, "A run folder whose best weights start this run."),
        *HARDWARE_FLAGS,
        GPU_FLAG,
        *PROCESS_FLAGS,
        Flag("gin_file", list, "A file of settings. May be repeated.", []),
        GIN_PARAM_FLAG,
        *family.flags,
    ]


def resolve(family: Family[Config], flags: Flags) -> tuple[Config, Arguments]:
    """Each of these wins over those before it: the preset, `--init_from`, gin, and flags."""
    flags, implied = family.translate_flags(flags)
    preset = flags.preset or "default"
    inherited, sizes = _inheritance(family, flags)
    bindings = read_bindings(flags.gin_file, flags.gin_param, flags.get("gin_folders", ()))
    bound = family.translate_bindings(bindings, family.presets.config(preset, None, inherited))
    changes = with_implied(implied) | with_implied(bound)
    # What a flag implies gives way to what gin has set.
    kept = {x: changes[x] for x in ("training.accumulate", "training.max_epochs") if x in changes}
    changes |= with_implied(kept | _flag_settings(family, flags))
    for name in sorted(sizes.keys() & changes.keys()):
        require(
            changes[name] == sizes[name],
            f"{name} is {sizes[name]} in {flags.init_from}, not {changes[name]}.",
        )
    config = family.presets.config(preset, changes, inherited)
    config, hardware = _suited(family, flags, config)
    arguments = {
        "data": flags.train,
        "dev": flags.dev,
        "workdir": flags.workdir or None,
        "hardware": hardware,
    }
    return config, arguments | family.arguments(flags, config)


def next_command(family: str, tool: str, outcome: Outcome, arguments: str) -> str:
    workdir = shlex.quote(str(outcome.workdir))
    return f"\nNext:\n  {command(family, tool)} --workdir {workdir} {arguments}\n"


def best_evaluation(outcome: Outcome) -> tuple[int, dict[str, float]]:
    """Returns the step and the metrics of the checkpoint that the other tools will use."""
    step = RunFolder(outcome.workdir).checkpoints.find("best")
    rows = read_rows(outcome.workdir / METRICS_FILE)
    found = ((step, row) for row in rows if (row["split"], row["step"]) == ("dev", step))
    return next(found, (outcome.step, outcome.dev))


def best_score(outcome: Outcome, title: str, metric: str) -> str:
    step, metrics = best_evaluation(outcome)
    where = "" if step == outcome.step else f" at step {step}, the best"
    return f"{title}{where}: {metrics[metric]:.3f}\n"


def _suited(family: Family[Config], flags: Flags, config: Config) -> tuple[Config, Hardware]:
    """On an accelerator, what the flags leave open is chosen for it."""
    hardware = Hardware.from_flags(flags, family.float16)
    if flags.dtype is None:
        hardware = hardware.at_its_fastest()
    device = hardware.start()[0]
    if device.platform != "cpu":
        config = family.presets.on_accelerators(config)
        log.info(
            f"On {device.device_kind}, with --dtype {hardware.dtype} and "
            f"--batch_size {config.training.batch_size}."
        )
    return config, hardware


def _inheritance(family: Family[Any], flags: Flags) -> tuple[Settings, Settings]:
    """Returns the settings that `--init_from` brings, and those of them that cannot change."""
    if flags.init_from is None:
        return {}, {}
    if family.inherit:
        pretrained, inherited = family.inherit(flags.init_from)
        return inherited, pretrained.sizes
    return {} if flags.preset else open_run(family.presets, flags.init_from).settings, {}


def _flag_settings(family: Family[Any], flags: Flags) -> dict[str, Any]:
    require(not (flags.steps and flags.minutes), "Give --steps or --minutes, not both.")
    known = {**_SETTING_FLAGS, **family.setting_flags}
    values = {name: flags.get(flag.name) for name, flag in known.items()}
    return {name: value for name, value in values.items() if value is not None}


def _print_dry_run(task: Task, hardware: Hardware) -> None:
    """Compiles the last phase's step, without running it, to learn its memory."""
    mesh = training_mesh(task, hardware)
    train_step = TrainStep(task, mesh)
    compiled = train_step.compile(task.phases[-1].read(0, WHOLE))
    report = {
        "config": settings.flatten(task.config),
        "parameters": task.abstract_model.size,
        "devices": describe_mesh(mesh),
        "state_bytes_per_device": train_step.state_bytes_per_device(),
        "memory_bytes_per_device": step_bytes(compiled),
    }
    write_json(report, indent=2)


def _print_sample(family: Family[Any], outcome: Outcome, hardware: Hardware) -> None:
    """Ends a language model's run with its score, a sample and the command to run next."""
    write_result(best_score(outcome, "Held-out bits per byte", "bits_per_byte"))
    yardsticks = [f"{name} {outcome.dev[name]:.3f}" for name in COMPRESSORS if name in outcome.dev]
    if yardsticks:
        write_result(f"On the same text: {', '.join(yardsticks)}. Lower is better.\n")
    model = family.load(outcome.workdir, hardware=hardware)
    if not model.tokenizer.has_text:
        return
    longest = model.position_limit if model.matching else model.trained_length
    excerpt = outcome.task.excerpt()
    excerpt = excerpt[-max(1, longest // 8) :] if longest else excerpt
    prompt = excerpt or "\n"
    _, room = model.frame(prompt, None)
    length = min(room, model.trained_length or DEFAULT_TOKENS)
    (sample,) = generate(model, [prompt], max_tokens=length, sampling=_SAMPLING)
    title = "Sample:"
    if excerpt:
        title = f"Sample: held-out text, which the model continues after {_JOINT}"
        sample = f"{excerpt[-_SHOWN_CHARACTERS:]}{_JOINT}{sample}"
    add_sample(outcome.workdir, model.step, "sample", sample)
    write_result(f"\n{title}\n{sample}\n")
    write_result(next_command(family.name, "generate", outcome, "--prompt 'The '"))
