"""A sentence encoder: texts that mean the same get vectors that point the same way."""

import itertools
from collections.abc import Sequence

import numpy as np
from jax.sharding import Mesh

from longloom.common.base import hub
from longloom.common.base.errors import require
from longloom.common.base.files import read_json
from longloom.common.base.logs import ThrottledLog, log
from longloom.common.base.text import to_bytes
from longloom.common.language.encoders import BERTS, FrozenEncoder, find_encoder
from longloom.common.parallel.meshes import mesh_of

_POOLING = "1_Pooling/config.json"
_POOLINGS = {"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}
_MOST_PIECES, _BATCH_PIECES = 256, 512
_WIDTHS = (16, 24, 32, 64, 128, _MOST_PIECES)


class SentenceEncoder(FrozenEncoder):
    def __init__(self, name: str, mesh: Mesh):
        folder = find_encoder(name)
        super().__init__(folder, mesh_of(mesh.local_devices[:1]), (*BERTS, "mpnet"))
        if hub.is_hub_name(name):
            hub.fetch(name, _POOLING)
        pooling = read_json(folder / _POOLING) if (folder / _POOLING).exists() else {}
        modes = [name for name, on in pooling.items() if name.startswith("pooling_mode_") and on]
        require(
            len(modes) <= 1 and _POOLINGS.keys() >= set(modes),
            f"--encoder {name} pools by {modes}. Only the mean and the first token are known.",
        )
        self._takes_first = any(map(_POOLINGS.get, modes))
        self._most = min(_MOST_PIECES, self.positions)
        self.tokenizer.enable_truncation(self._most)

    def warm_up(self) -> None:
        """Compiles the layers for a single text of any length."""
        for width in _WIDTHS:
            self._pooled([[0] * min(width, self._most)], 1, width)

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        """Returns one of length 1 for each text."""
        whole = [to_bytes(text, "A question").decode(errors="replace") for text in texts]
        encodings = self.tokenizer.encode_batch(whole)
        if cut := sum(bool(encoding.overflowing) for encoding in encodings):
            log.warning(f"{cut:,} text(s) are compared by their first {self._most} pieces alone.")
        pieces = [encoding.ids for encoding in encodings]
        widths = np.array(_WIDTHS)[np.searchsorted(_WIDTHS, list(map(len, pieces)))]
        vectors, progress = np.zeros((len(texts), self.size), np.float32), ThrottledLog()
        done = 0
        for width in np.unique(widths).tolist():
            own, rows = np.flatnonzero(widths == width), _BATCH_PIECES // width
            for chosen in np.split(own, range(rows, len(own), rows)):
                progress.tell(f"Encoded {done:,} of {len(texts):,} texts.")
                batch = [pieces[i] for i in chosen]
                vectors[chosen] = self._pooled(batch, rows if len(texts) > 1 else 1, width)
                done += len(chosen)
        return unit(vectors)

    def _pooled(self, batch: list[list[int]], rows: int, width: int) -> np.ndarray:
        ids, is_real = np.zeros((2, rows, width), np.int32)
        for row, own in enumerate(batch):
            ids[row, : len(own)], is_real[row, : len(own)] = own, 1
        states = self.hidden_states(ids, np.arange(width) * is_real, is_real)
        last = np.asarray(next(itertools.islice(states, self.depth, None)))
        pooled = last[:, 0] if self._takes_first else (last * is_real[..., None]).sum(axis=1)
        return pooled[: len(batch)]


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
