"""A frozen BERT or XLM-R, whose vector for a word is the mean over its pieces and some layers."""

import itertools
import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jax.sharding import Mesh

from longloom.common.base.files import new_folder
from longloom.common.language.encoders import CONFIG, TOKENIZER, FrozenEncoder
from longloom.common.weights import torch_weights
from longloom.tagger.packing import Packer
from longloom.tagger.pieces import Pieces

_ROW_PIECES, _ROWS = 128, 8


class Encoder(FrozenEncoder):
    def __init__(self, folder: Path, mesh: Mesh):
        super().__init__(folder, mesh)
        # The middle layers know most about tags. The last ones serve the pretraining task.
        self.layers = range(self.depth // 3 + 1, math.ceil(3 * self.depth / 4) + 1)
        self.pieces = Pieces(self.tokenizer, folder, self.positions)

    def vectors(self, sentences: Sequence[Sequence[str]]) -> np.ndarray:
        """Returns [word, size] for the words of all the sentences."""
        windows = self.pieces.windows(sentences)
        ids, owners = (np.concatenate(parts) for parts in zip(*windows, strict=True))
        sums = np.zeros((sum(map(len, sentences)) + 1, self.size), np.float32)
        packer = Packer([len(window.ids) for window in windows])
        for layout in packer.once(_ROW_PIECES, _ROWS, self.mesh.size):
            states = self.hidden_states(ids[layout.items], layout.positions, layout.sentences)
            mixed = sum(itertools.islice(states, self.layers.start, self.layers.stop))
            np.add.at(sums, np.where(layout.items < 0, -1, owners[layout.items]), np.asarray(mixed))
        return sums[:-1] / (len(self.layers) * np.bincount(owners[owners >= 0])[:, None])

    def save(self, folder: Path) -> None:
        """Hard links cost no space, where the disk allows them."""
        shutil.rmtree(folder, ignore_errors=True)
        with new_folder(folder) as staged:
            (staged / TOKENIZER).write_bytes(self.definition.encode())
            for file in [self.folder / CONFIG, *torch_weights.find_weights(self.folder)]:
                try:
                    os.link(file.resolve(), staged / file.name)
                except OSError:
                    shutil.copyfile(file, staged / file.name)
