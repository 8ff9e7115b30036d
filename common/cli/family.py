"""All that the drivers know of a model folder. The defaults suit a language model on plain text."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic

from longloom.common.base.bindings import Binding
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.settings import Settings
from longloom.common.base.trees import INCLUDE_FLAG, included
from longloom.common.hardware import Hardware
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.config import Config, RunConfig
from longloom.common.training.loop import Outcome, run_training
from longloom.common.training.memory import check_batch_size
from longloom.common.training.presets import Presets, origin_of
from longloom.common.training.pretrained import Pretrained
from longloom.common.training.resuming import find_run
from longloom.common.training.task import Task
from longloom.tokenize.load import TOKENIZER_FLAG, load_tokenizer

Arguments = dict[str, Any]
TEXT_FLAGS = (TOKENIZER_FLAG, INCLUDE_FLAG)
GIN_PARAM_FLAG = Flag("gin_param", list, "A setting, as NAME=VALUE. May be repeated.", [])


def text_arguments(flags: Flags, config: RunConfig) -> Arguments:
    return {
        "data": included(flags.train, flags.include),
        "dev": included(flags.dev, flags.include),
        "tokenizer": load_tokenizer(flags.tokenizer) if flags.tokenizer else None,
        "init_from": flags.init_from,
        "encoding": flags.encoding,
        "grow_vocabulary": "model.vocab_size" not in origin_of(config).given,
    }


def own_names(bindings: Mapping[str, Binding], start: RunConfig) -> Settings:
    return {name: binding.value for name, binding in bindings.items()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family(Generic[Config]):
    presets: Presets[Config]
    """They know the family's name and its config."""
    task: Callable[..., Task]
    """Opens the data. It takes the arguments of the family's `train`, but for `workdir`."""
    load: Callable[..., Any]
    """The public `load`."""
    float16: bool = False

    # From the flags of `train` to a config and arguments, in the order in which they are used.
    flags: Sequence[Flag] = TEXT_FLAGS
    translate_flags: Callable[[Flags], tuple[Flags, Settings]] = lambda flags: (flags, {})
    """Returns the flags in our spelling, and the settings that they imply.

    It may add `gin_folders`, the places to look for gin files.
    """
    inherit: Callable[[PathLike], tuple[Pretrained, Settings]] | None = None
    """Opens `--init_from`, and picks the settings to keep. Default: all, unless `--preset`."""
    translate_bindings: Callable[[Mapping[str, Binding], Config], Settings] = own_names
    setting_flags: Mapping[str, Flag] = dataclasses.field(default_factory=dict)
    """Flags that stand for one setting each, by its name."""
    arguments: Callable[[Flags, Config], Arguments] = text_arguments
    """Returns the arguments of `train`, besides `data`, `dev`, `workdir` and `hardware`."""
    conclude: Callable[[Outcome], None] | None = None
    """Prints the result. Default: bits per byte, and a sample."""

    # From the flags of the tools that use a trained model to the arguments of `load`.
    load_flags: Sequence[Flag] = (GIN_PARAM_FLAG,)
    load_arguments: Callable[[Flags], Arguments] = lambda flags: {}

    @property
    def name(self) -> str:
        return self.presets.family

    def train(
        self, config: Config, *, workdir: PathLike | None, hardware: Hardware | None, **inputs: Any
    ) -> Outcome:
        hardware = hardware or Hardware()
        task, folder = self.prepare(config, workdir=workdir, hardware=hardware, **inputs)
        return run_training(task, folder, hardware)

    def prepare(
        self, config: Config, *, workdir: PathLike | None, hardware: Hardware, **inputs: Any
    ) -> tuple[Task, RunFolder]:
        """Starts the devices first, so that a missing one is reported before data is read."""
        devices = hardware.start()
        open_task = functools.partial(self.task, hardware=hardware, **inputs)
        check_batch_size(config, open_task, devices)
        task, folder = find_run(self.presets, config, open_task, workdir)
        if folder.checkpoints.steps():
            task.load_assets(folder.path)
        return task, folder
