"""A sixth model, whole: it predicts each token from the one before. Start a new model from here."""

import dataclasses

import jax.numpy as jnp
import optax
from flax import nnx

from longloom.common.cli.family import Family
from longloom.common.hardware import Hardware
from longloom.common.language.evaluation import dev_evaluator
from longloom.common.language.loading import load_checkpoint
from longloom.common.language.task import LanguageTask
from longloom.common.nn.layers import table
from longloom.common.nn.parameters import AbstractModel
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.config import RunConfig
from longloom.common.training.presets import Presets
from longloom.common.training.pretrained import open_run
from longloom.common.training.task import LossSum, Phase
from longloom.datasets.text.rows import batch_reader, packed_rows

ROW_LENGTH = 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    vocab_size: int = 258


@dataclasses.dataclass(frozen=True, kw_only=True)
class ToyConfig(RunConfig):
    model: ModelConfig = ModelConfig()


DEFAULT = {"training.batch_size": 4, "schedule.factors": "constant", "schedule.learning_rate": 0.3}
PRESETS = Presets("toy", ToyConfig, {"default": DEFAULT})


class Bigram(nnx.Module):
    def __init__(self, config, rngs):
        self.logits = table(("vocab", config.vocab_size), config.vocab_size, rngs)

    def score(self, tokens, real):
        previous = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)))
        return optax.softmax_cross_entropy_with_integer_labels(self.logits[...][previous], tokens)

    def empty_cache(self, batch, capacity):
        return ()

    def prefill(self, previous, cache):
        return cache

    def decode(self, previous, cache):
        return self.logits[...][previous], cache


def abstract_model(config):
    return AbstractModel(lambda rngs: Bigram(config.model, rngs))


class ToyTask(LanguageTask):
    family = "toy"

    def __init__(self, config, *, init_from, hardware, **text):
        super().__init__(config, init_from and open_run(PRESETS, init_from), **text)
        self.abstract_model = abstract_model(self.config)
        rows = packed_rows(self.splits.train, ROW_LENGTH, config.training.seed)
        self.phases = [Phase(0.0, ROW_LENGTH, batch_reader(rows, config.training.batch_size))]

    def loss(self, parameters, carried, batch, rngs):
        losses = self.abstract_model.bind(parameters).score(batch.tokens, batch.real)
        return LossSum(losses.sum(where=batch.real), batch.real.sum()), None

    def evaluator(self, mesh):
        tokens = self.config.training.eval_tokens
        return dev_evaluator(self.abstract_model, mesh, self.splits.dev, ROW_LENGTH, tokens)


def load(workdir, *, checkpoint="best", hardware=None):
    folder = RunFolder(workdir)
    model = abstract_model(folder.config("toy", ToyConfig))
    return load_checkpoint(folder, checkpoint, model, hardware or Hardware(), position_limit=2**20)


TOY = Family(presets=PRESETS, task=ToyTask, load=load)
