"""A small vocabulary in the SWE format."""

from longloom.tokenize.japanese.rewriting import TAGS
from longloom.tokenize.load import load_tokenizer


def small_swe(folder):
    (folder / "swe.txt").write_text("\n".join([*"猫犬だあ。！", *TAGS]))  # noqa: RUF001
    return load_tokenizer(folder / "swe.txt")
