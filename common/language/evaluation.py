"""Scores running text with any language model."""

from jax.sharding import Mesh

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.hardware import explain_out_of_memory
from longloom.common.language import scoring
from longloom.common.language.network import LanguageModel, Network
from longloom.common.nn.parameters import AbstractModel, Parameters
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
    longest = (model.trained_length or model.position_limit) - len(model.opening)
    require(
        model.trained_length or window,
        "This model reads whole documents. Use its own `evaluate`, or give a `window`.",
    )
    window = longest if window is None else window
    require(
        1 <= window <= longest,
        f"--sequence_length {window} must be from 1 to the longest trained length, "
        f"{longest} (the position table has {model.position_limit}).",
    )
    require(batch_size is None or batch_size >= 1, f"--batch_size {batch_size} must be at least 1.")
    corpus = Corpus.whole(open_dataset(data, model.text_tokenizer, encoding))
    counts = corpus.dataset.counts
    log.info(f"Scoring {counts['tokens']:,} tokens at step {model.step}, in windows of {window:,}.")
    if model.caveat:
        log.warning(model.caveat)
    scorer = scoring.window_scorer(model.network, model.abstract_model, model.mesh)
    windows = scoring.plan_windows(corpus, window)
    batches = scoring.batches(corpus, windows, window, model.mesh.size, batch_size, model.opening)
    with explain_out_of_memory("Lower --batch_size or --sequence_length."):
        nats, tokens, _ = scoring.add_up(scorer(model.parameters, batches), corpus)
    return scoring.summarize(nats, tokens, counts["bytes"])


def dev_evaluator(
    abstract_model: AbstractModel[Network], mesh: Mesh, corpus: Corpus, window: int, tokens: int
) -> Evaluator:
    """Returns the evaluation for training: the same windows each time, with about `tokens`."""
    scorer = scoring.window_scorer(abstract_model.bind, abstract_model, mesh)
    every = scoring.plan_windows(corpus, window)
    windows = scoring.thin_out(every, tokens)
    if len(windows) < len(every):
        log.info(
            f"Held-out metrics cover {len(windows):,} of {len(every):,} windows "
            "(training.eval_tokens). `evaluate` scores them all."
        )

    def evaluate_dev(parameters: Parameters, step: int) -> dict[str, float]:
        batches = scoring.batches(corpus, windows, window, mesh.size)
        return scoring.summarize(*scoring.add_up(scorer(parameters, batches), corpus))

    return evaluate_dev
