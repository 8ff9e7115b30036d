"""A frozen BERT or XLM-R, whose vector for a word is the mean over its pieces and some layers."""

import functools
import itertools
import math
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from longloom.common.base import hub
from longloom.common.base.checksums import Fingerprint
from longloom.common.base.errors import require
from longloom.common.base.files import new_folder, read_json
from longloom.common.base.remote import local
from longloom.common.parallel import meshes
from longloom.common.weights import torch_weights
from longloom.tagger.bert import Bert
from longloom.tagger.packing import Packer
from longloom.tagger.pieces import TOKENIZER, Pieces

ENCODER_SIZE = 10**8
"""About how many parameters one has, which decides how many CPU devices it is worth."""

_CONFIG = "config.json"
_HUB_FILES = [[_CONFIG, TOKENIZER, file] for file in ("model.safetensors", "pytorch_model.bin")]
_KINDS = ("bert", "xlm-roberta", "roberta", "camembert")
_NAME = re.compile(r"(?:\w+\.)?(embeddings|encoder\.layer\.\d+)\.(.*)")
_ROW_PIECES, _ROWS = 128, 8


def find_encoder(name: str) -> Path:
    folder = hub.download(name, *_HUB_FILES) if hub.is_hub_name(name) else local(name)
    for file in (_CONFIG, TOKENIZER):
        require((folder / file).is_file(), f"--encoder {name} is no folder with a {file}.")
    return folder


class Encoder:
    def __init__(self, folder: Path, mesh: Mesh):
        self._folder, self._mesh = folder, mesh
        config = read_json(folder / _CONFIG)
        require(
            config.get("model_type") in _KINDS
            and config.get("hidden_act") == "gelu"
            and config.get("position_embedding_type", "absolute") == "absolute",
            f"--encoder takes BERT and XLM-R, and {folder} holds {config.get('model_type')}.",
        )
        self.size, count = config["hidden_size"], config["num_hidden_layers"]
        # The middle layers know most about tags. The last ones serve the pretraining task.
        self.layers = range(count // 3 + 1, math.ceil(3 * count / 4) + 1)
        self._offset = 0 if config["model_type"] == "bert" else config.get("pad_token_id", 1) + 1
        self.pieces = Pieces(folder, config["max_position_embeddings"] - self._offset)
        bert = Bert(
            heads=config["num_attention_heads"], epsilon=config.get("layer_norm_eps", 1e-12)
        )
        self._embed = meshes.by_rows(bert.embed, mesh)
        self._layer = meshes.by_rows(lambda weights, rows: bert.layer(weights, *rows), mesh)
        self._weights = functools.cache(self._read_weights)
        self.fingerprint = Fingerprint(torch_weights.find_weights(folder))

    def vectors(self, sentences: Sequence[Sequence[str]]) -> np.ndarray:
        """Returns [word, size] for the words of all the sentences."""
        windows = self.pieces.windows(sentences)
        ids, owners = (np.concatenate(parts) for parts in zip(*windows, strict=True))
        sums = np.zeros((sum(map(len, sentences)) + 1, self.size), np.float32)
        packer = Packer([len(window.ids) for window in windows])
        for layout in packer.once(_ROW_PIECES, _ROWS, self._mesh.size):
            states = self.hidden_states(ids[layout.items], layout.positions, layout.sentences)
            mixed = sum(itertools.islice(states, self.layers.start, self.layers.stop))
            np.add.at(sums, np.where(layout.items < 0, -1, owners[layout.items]), np.asarray(mixed))
        return sums[:-1] / (len(self.layers) * np.bincount(owners[owners >= 0])[:, None])

    def hidden_states(self, ids: np.ndarray, positions: np.ndarray, sentences: np.ndarray) -> Any:
        """Yields the embeddings of some rows, and then each layer's output."""
        tables = self._tables
        summed = tables["word"][ids] + tables["position"][positions.clip(0) + self._offset]
        x = self._embed(self._weights("embeddings"), summed + tables["token_type"][0])
        for number in itertools.count():
            yield x
            x = self._layer(self._weights(f"encoder.layer.{number}"), (x, sentences))

    def save(self, folder: Path) -> None:
        """Hard links cost no space, where the disk allows them."""
        files = [self._folder / _CONFIG, self._folder / TOKENIZER]
        shutil.rmtree(folder, ignore_errors=True)
        with new_folder(folder) as staged:
            for file in files + torch_weights.find_weights(self._folder):
                try:
                    os.link(file.resolve(), staged / file.name)
                except OSError:
                    shutil.copyfile(file, staged / file.name)

    @functools.cached_property
    def _readers(self) -> dict[str, dict[str, Any]]:
        groups: dict[str, dict[str, Any]] = {}
        for name, read in torch_weights.open_weights(self._folder).items():
            modern_name = name.replace(".gamma", ".weight").replace(".beta", ".bias")
            found = _NAME.fullmatch(modern_name)
            if found:
                groups.setdefault(found[1], {})[found[2]] = read
        return groups

    @functools.cached_property
    def _tables(self) -> dict[str, np.ndarray]:
        readers, kinds = self._group("embeddings"), ("word", "position", "token_type")
        return {x: np.asarray(readers[f"{x}_embeddings.weight"](), np.float32) for x in kinds}

    def _group(self, name: str) -> dict[str, Any]:
        require(name in self._readers, f"The weights in {self._folder} have no {name}.")
        return self._readers[name]

    def _read_weights(self, group: str) -> dict[str, jax.Array]:
        weights = {
            name: np.ascontiguousarray(read().T, np.float32)
            for name, read in self._group(group).items()
            if group != "embeddings" or name.startswith("LayerNorm")
        }
        return meshes.place(weights, NamedSharding(self._mesh, meshes.EVERYWHERE))
