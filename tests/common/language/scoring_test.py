import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.common.base.errors import UserError
from longloom.common.language import scoring
from longloom.common.language.evaluation import evaluate
from longloom.datasets.text.corpus import Corpus
from tests.support.bigram import bigram_model
from tests.support.texts import prose, write_documents


@given(lengths=st.lists(st.integers(1, 200), min_size=1, max_size=8), window=st.integers(1, 64))
def test_windows_score_each_token_once_with_context_from_its_own_document(lengths, window):
    corpus = Corpus.whole(types.SimpleNamespace(ends=np.cumsum(np.add(lengths, 1))))
    windows = scoring.plan_windows(corpus, window)
    scored = [i for _, first, stop in windows for i in range(first, stop)]
    assert scored == [i for i in range(corpus.size) if i + 1 not in corpus.stops]
    for start, first, stop in windows:
        opening = corpus.starts[corpus.starts <= first].max()
        assert opening <= start and stop - start <= window
        assert first == opening or first - start >= window // 4


@pytest.mark.parametrize(("batch_size", "worth"), [(None, 10**9), (3, 1)])
def test_the_score_equals_a_loop_over_tokens(tmp_path, monkeypatch, batch_size, worth):
    monkeypatch.setattr(scoring, "_WORTH_COMPILING", worth)
    texts, model = (
        [prose(words, words) for words in (1, 9, 20, 300)],
        bigram_model(trained_length=256),
    )
    table = np.float64(model.parameters["table"])
    log_probs = table - np.log(np.exp(table).sum(axis=1, keepdims=True))
    rows = [[0, *(byte + 2 for byte in text.encode())] for text in texts]
    nats = -sum(log_probs[row[:-1], row[1:]].sum() for row in rows)
    size = len("".join(texts).encode())

    metrics = evaluate(model, write_documents(tmp_path, texts), batch_size=batch_size)

    loss = nats / size
    expected = {"loss": loss, "perplexity": np.exp(loss), "bits_per_byte": loss / np.log(2)}
    assert metrics == pytest.approx({"tokens": size, "bytes": size, **expected}, rel=1e-5)


def test_a_window_past_the_trained_length_is_refused(tmp_path):
    with pytest.raises(UserError, match="longest trained length, 64"):
        evaluate(bigram_model(), tmp_path, window=65)
