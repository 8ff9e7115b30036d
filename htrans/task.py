"""htrans's part in the training loop: its lanes, its loss and context, and its summaries."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from longloom.common.base.buckets import locate
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.hardware import Hardware
from longloom.common.language import compressors
from longloom.common.language.generation import generate
from longloom.common.language.network import LanguageModel
from longloom.common.language.sampling import Sampling
from longloom.common.language.tally import summarize
from longloom.common.language.task import LanguageTask, with_wrap_ids
from longloom.common.nn import ngrams
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.parallel import processes
from longloom.common.training.pretrained import open_run
from longloom.common.training.task import Evaluator, LossSum, Phase
from longloom.datasets.text.lanes import Lanes, Segments
from longloom.datasets.text.matches import find_matches
from longloom.htrans.compat import meliad_format
from longloom.htrans.config import FAMILY, HtransConfig
from longloom.htrans.load import decoding_options
from longloom.htrans.model import Context, Decoder, abstract_model
from longloom.htrans.presets import PRESETS
from longloom.htrans.scoring import LaneScorer, labelling, token_losses
from longloom.tokenize.tokenizer import Tokenizer

_SHOWN_TOKENS = 256


class HtransTask(LanguageTask):
    family = FAMILY
    config: HtransConfig
    abstract_model: AbstractModel[Decoder]
    free_settings = ("model.unrolled_windows", "data.sample_every", "data.input_every")
    loops_over_blocks = True
    memory_advice = (
        "Lower --sequence_length, --batch_size or model.memory_size, or raise --accumulate."
    )

    def __init__(
        self,
        config: HtransConfig,
        *,
        init_from: PathLike | None,
        load_dir: PathLike | None = None,
        tokenizer: Tokenizer | None,
        hardware: Hardware,
        **text: Any,
    ):
        require(init_from is None or load_dir is None, "Give --init_from or --load_dir, not both.")
        if load_dir is None:
            pretrained = None if init_from is None else open_run(PRESETS, init_from)
        elif (locate(load_dir) / "run.json").exists():
            pretrained = open_run(PRESETS, load_dir, "last", with_optimizer=True)
        else:
            pretrained = meliad_format.open_checkpoint(load_dir, config)
            tokenizer = tokenizer or meliad_format.usual_tokenizer(config)
        super().__init__(config, pretrained, tokenizer=tokenizer, **text)
        self.config = with_wrap_ids(self.config, self.splits.tokenizer)
        model, data, training = self.config.model, config.data, config.training
        self.abstract_model = abstract_model(model, hardware.dtype)
        corpus = self.splits.train
        matches = find_matches(corpus, model.matching)
        self.sparse = [ngrams.TABLE] if model.ngrams else []
        if data.piece_tokens:
            corpus = corpus.cut(data.piece_tokens)
        labels = labelling(model, data.markers(data.train_split), training=True)
        self._lanes = Lanes(corpus, labels, training.batch_size, training.seed, matches)
        self.phases = [Phase(0.0, model.segment, self._lanes.read)]
        self.epoch_steps = float(self._lanes.segments.sum() / training.batch_size)
        used = self._lanes.lengths.sum() / self._lanes.segments.sum() / model.segment
        if used < 0.5:
            log.warning(f"Short documents leave {1 - used:.0%} padding. Lower --sequence_length.")

    def initial_carried(self) -> Context:
        model = self.abstract_model.bind(self.abstract_model.shapes)
        return model.empty_context(self.config.training.batch_size)

    def lookups(self, carried: Context, batch: Any) -> dict[str, Array]:
        model = self.abstract_model.bind(self.abstract_model.shapes)
        return {ngrams.TABLE: model.ngram_ids(batch.inputs, batch.start, carried)}

    def loss(
        self, parameters: Parameters, carried: Context, batch: Segments, rngs: RowRngs
    ) -> tuple[LossSum, Context]:
        losses, hits, carried = token_losses(
            self.abstract_model.bind(parameters), carried, batch, rngs
        )
        more = {
            "hits": hits.sum(where=batch.scored),
            "bytes": batch.text_bytes.sum(),
            "epochs": batch.epoch.sum(),
        }
        return LossSum(losses.sum(where=batch.scored), batch.scored.sum(), more), carried

    def metrics(self, loss: float, tokens: int, more: Mapping[str, float]) -> dict[str, float]:
        epoch = more["epochs"] / self.config.training.batch_size
        return _summary(loss * tokens, tokens, more["bytes"], more["hits"]) | {"epoch": epoch}

    def evaluator(self, mesh: Mesh) -> Evaluator:
        model, data, training = self.config.model, self.config.data, self.config.training
        scorer, dev = LaneScorer(self.abstract_model, mesh), self.splits.dev
        rows = min(training.batch_size, len(dev.starts))
        labels = labelling(model, data.markers(data.test_split))
        padded = rows + -rows % mesh.size
        lanes = Lanes(dev, labels, padded, None, find_matches(dev, model.matching))
        # Each lane fills its memory, and then uses the full one for as long again.
        filling = 2 * model.memory_size if model.memory_layers else 0
        steps, last_step = math.ceil(max(training.eval_tokens / rows, filling) / model.segment), 0
        baselines = compressors.bits_per_byte(dev.dataset, lanes.spans(steps))
        if any(lanes.plan.at(steps)):
            log.info(
                f"Held-out metrics cover the first {steps:,} segments of {rows} lane(s) "
                "(training.eval_tokens). `evaluate` scores all."
            )

        def evaluate(parameters: Parameters, step: int) -> dict[str, Any]:
            nonlocal last_step
            sums = np.zeros(4)
            for batch, (losses, hits) in scorer.read(parameters, lanes, padded, steps):
                scored = batch.scored
                sums += (
                    losses[scored].sum(),
                    scored.sum(),
                    batch.text_bytes.sum(),
                    hits[scored].sum(),
                )
            require(sums[1], "No held-out token is scored. Give a --dev with more text.")
            texts = self._texts(parameters, mesh, last_step, step)
            last_step = step
            return _summary(*sums.tolist()) | baselines | texts

        return evaluate

    def _texts(self, parameters: Parameters, mesh: Mesh, since: int, step: int) -> dict[str, str]:
        """Returns held-out input and a sample, if their periods have come round."""

        def is_due(period: int | None) -> bool:
            return period is None or (period > 0 and step // period > since // period)

        data, tokenizer = self.config.data, self.splits.tokenizer
        if not tokenizer.has_text:
            return {}
        corpus, texts = self.splits.dev, {}
        offset = int(np.random.default_rng(step).integers(corpus.size))
        shown = tokenizer.decode(corpus.read(offset, _SHOWN_TOKENS)).decode(errors="replace")
        if is_due(data.input_every):
            texts["input"] = shown
        if is_due(data.sample_every):
            model = LanguageModel(
                abstract_model=self.abstract_model,
                network=self.abstract_model.bind,
                parameters=jax.device_get(processes.gathered(parameters)),
                tokenizer=tokenizer,
                mesh=mesh,
                step=step,
                **decoding_options(self.config.model),
            )
            prompt, sampling = shown[:1] or "\n", Sampling(temperature=data.sample_temperature)
            texts["gen_text"] = prompt + generate(model, [prompt], sampling=sampling)[0]
        return texts


def _summary(nats: float, tokens: float, text_bytes: float, hits: float) -> dict[str, float]:
    counted = max(int(tokens), 1)
    return summarize(nats, counted, int(text_bytes)) | {
        "tokens": int(tokens),
        "bits_per_token": nats / counted / math.log(2),
        "accuracy": hits / counted,
    }
