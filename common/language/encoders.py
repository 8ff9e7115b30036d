"""A frozen BERT, XLM-R or MPNet from Transformers' files, run a layer at a time."""

import functools
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tokenizers
from jax.sharding import Mesh, NamedSharding

from longloom.common.base import hub
from longloom.common.base.buckets import downloaded, locate
from longloom.common.base.checksums import Fingerprint
from longloom.common.base.errors import require
from longloom.common.base.files import read_json
from longloom.common.base.text import TextReader
from longloom.common.nn.bert import DISTANCES, Bert
from longloom.common.parallel import meshes
from longloom.common.weights import torch_weights
from longloom.tokenize.hugging_face import FILE as TOKENIZER
from longloom.tokenize.hugging_face import library_tokenizer

CONFIG = "config.json"
_VOCABULARY, _TOKENIZER_CONFIG = "vocab.txt", "tokenizer_config.json"
BERTS = ("bert", "xlm-roberta", "roberta", "camembert")
ENCODER_SIZE = 10**8
"""About how many parameters one has, which decides how many CPU devices it is worth."""

_NAME = re.compile(r"(?:\w+\.)??(embeddings|encoder\.layer\.\d+|encoder)\.(.*)")
# Older checkpoints' names, and MPNet's.
_RENAMED = {
    ".gamma": ".weight",
    ".beta": ".bias",
    "attn.q.": "self.query.",
    "attn.k.": "self.key.",
    "attn.v.": "self.value.",
    "attn.o.": "output.dense.",
    "attention.LayerNorm": "attention.output.LayerNorm",
}


def find_encoder(name: str, flag: str = "--encoder") -> Path:
    if not hub.is_hub_name(name):
        folder = locate(name)
        require((folder / CONFIG).is_file(), f"{flag} {name} is no folder with a {CONFIG}.")
        return folder
    if not (hub.download(name, [TOKENIZER], [_VOCABULARY]) / TOKENIZER).exists():
        hub.fetch(name, _TOKENIZER_CONFIG)
    return torch_weights.download_weights(name, CONFIG)


def _tokenizer_definition(folder: Path) -> str:
    """An older BERT has only the list of its pieces."""
    if (folder / TOKENIZER).is_file():
        return TextReader().text(folder / TOKENIZER)
    require(
        (folder / _VOCABULARY).is_file(),
        f"--encoder {folder} has neither a {TOKENIZER} nor a {_VOCABULARY}.",
    )
    config = read_json(folder / _TOKENIZER_CONFIG) if (folder / _TOKENIZER_CONFIG).exists() else {}
    pieces = TextReader().text(folder / _VOCABULARY).removesuffix("\n").split("\n")
    require({"[CLS]", "[SEP]"} <= set(pieces), f"{folder / _VOCABULARY} is not a BERT's.")
    return tokenizers.BertWordPieceTokenizer(
        {piece: i for i, piece in enumerate(pieces)},
        lowercase=config.get("do_lower_case", True),
        strip_accents=config.get("strip_accents"),
    ).to_str()


class FrozenEncoder:
    def __init__(self, folder: Path, mesh: Mesh, kinds: Collection[str] = BERTS):
        folder = downloaded(folder)
        self.folder, self.mesh = folder, mesh
        config = read_json(folder / CONFIG)
        require(
            config.get("model_type") in kinds
            and config.get("hidden_act") == "gelu"
            and config.get("position_embedding_type", "absolute") == "absolute",
            f"--encoder takes {', '.join(kinds)}, and {folder} holds {config.get('model_type')}.",
        )
        self.definition = _tokenizer_definition(folder)
        self.tokenizer = library_tokenizer(self.definition, folder / TOKENIZER, read_tags=False)
        self.size, self.depth = config["hidden_size"], config["num_hidden_layers"]
        self._offset = 0 if config["model_type"] == "bert" else config.get("pad_token_id", 1) + 1
        self.positions = config["max_position_embeddings"] - self._offset
        bert = Bert(
            heads=config["num_attention_heads"], epsilon=config.get("layer_norm_eps", 1e-12)
        )
        self._embed = meshes.by_rows(bert.embed, mesh)
        self._layer = meshes.by_rows(lambda weights, rows: bert.layer(weights, *rows), mesh)
        self._weights = functools.cache(self._read_weights)
        self.fingerprint = Fingerprint(torch_weights.find_weights(folder))

    def hidden_states(
        self, ids: np.ndarray, positions: np.ndarray, sentences: np.ndarray
    ) -> Iterator[Any]:
        """Yields the embeddings of some rows, and then each layer's output."""
        tables = self._tables
        summed = tables["word"][ids] + tables["position"][positions.clip(0) + self._offset]
        if "token_type" in tables:
            summed += tables["token_type"][0]
        x = self._embed(self._weights("embeddings"), summed)
        shared = self._weights("encoder") if DISTANCES in self._readers.get("encoder", ()) else {}
        for number in itertools.count():
            yield x
            x = self._layer(self._weights(f"encoder.layer.{number}") | shared, (x, sentences))

    @functools.cached_property
    def _readers(self) -> dict[str, dict[str, Any]]:
        groups: dict[str, dict[str, Any]] = {}
        for name, read in torch_weights.open_weights(self.folder).items():
            for theirs, ours in _RENAMED.items():
                name = name.replace(theirs, ours)
            found = _NAME.fullmatch(name)
            if found:
                groups.setdefault(found[1], {})[found[2]] = read
        return groups

    @functools.cached_property
    def _tables(self) -> dict[str, np.ndarray]:
        readers, suffix = self._group("embeddings"), "_embeddings.weight"
        tables = (name for name in readers if name.endswith(suffix))
        return {x.removesuffix(suffix): np.asarray(readers[x](), np.float32) for x in tables}

    def _group(self, name: str) -> dict[str, Any]:
        require(name in self._readers, f"The weights in {self.folder} have no {name}.")
        return self._readers[name]

    def _read_weights(self, group: str) -> dict[str, jax.Array]:
        weights = {
            name: np.ascontiguousarray(read(), np.float32)
            for name, read in self._group(group).items()
            if group != "embeddings" or name.startswith("LayerNorm")
        }
        return meshes.place(weights, NamedSharding(self.mesh, meshes.EVERYWHERE))
