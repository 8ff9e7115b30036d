"""The `evaluate` driver of every language model."""

from jax.sharding import Mesh

from longloom.common.base.errors import UserError, require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.hardware import explain_out_of_memory
from longloom.common.language import scoring
from longloom.common.language.network import LanguageModel
from longloom.common.nn.parameters import AbstractModel
from longloom.common.parallel.meshes import place_parameters
from longloom.common.training.task import Evaluator
from longloom.datasets.store.prepare import open_dataset
from longloom.datasets.text.corpus import Corpus


def evaluate(
    model: LanguageModel,
    data: PathLike,
    *,
    window: int | None = None,
    batch_size: int | None = None,
    encoding: str = "utf-8",
) -> dict[str, float]:
    """Returns `tokens`, `bytes`, `loss`, `perplexity` and `bits_per_byte` of all of `data`."""
    if model.trained_length is None:
        raise UserError("This model reads whole documents, not windows. Use its own `evaluate`.")
    window = model.trained_length if window is None else window
    require(
        1 <= window <= model.trained_length,
        f"--sequence_length {window} must be from 1 to the longest trained length, "
        f"{model.trained_length} (the position table has {model.position_limit}).",
    )
    require(batch_size is None or batch_size >= 1, f"--batch_size {batch_size} must be at least 1.")
    corpus = Corpus.whole(open_dataset(data, model.tokenizer, encoding))
    counts = corpus.dataset.counts
    log.info(f"Scoring {counts['tokens']:,} tokens at step {model.step}, in windows of {window:,}.")
    if model.caveat:
        log.warning(model.caveat)
    scorer = scoring.Scorer(model.abstract_model, model.mesh, batch_size)
    with explain_out_of_memory("Lower --batch_size or --sequence_length."):
        parameters = place_parameters(model.parameters, model.abstract_model, model.mesh)
        nats, tokens, _ = scorer(parameters, corpus, scoring.plan_windows(corpus, window), window)
    return scoring.summarize(nats, tokens, counts["bytes"])


def dev_evaluator(
    abstract_model: AbstractModel, mesh: Mesh, corpus: Corpus, window: int, most_tokens: int
) -> Evaluator:
    """Returns the evaluation for training: the same windows each time, and not too many."""
    scorer, every = scoring.Scorer(abstract_model, mesh), scoring.plan_windows(corpus, window)
    windows = scoring.thin_out(every, most_tokens)
    if len(windows) < len(every):
        log.info(
            f"Held-out figures cover {len(windows):,} of {len(every):,} windows "
            "(training.eval_tokens). `evaluate` scores them all."
        )
    return lambda parameters, _: scoring.summarize(*scorer(parameters, corpus, windows, window))
