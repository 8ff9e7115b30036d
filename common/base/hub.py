"""Finds a model's files: in a folder, or on the Hugging Face Hub."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from longloom.common.base.buckets import spelled
from longloom.common.base.errors import UserError
from longloom.common.base.files import PathLike

_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w./-]*)?")
_FILE_SUFFIXES = (".txt", ".json", ".model")


def is_hub_name(name: PathLike) -> bool:
    """What exists here, or looks like a mistyped path, is never sent to the Hub."""
    text = spelled(name)
    return bool(
        isinstance(name, str)
        and _NAME.fullmatch(text)
        and not text.endswith(_FILE_SUFFIXES)
        and not Path(text.partition("/")[0]).exists()
    )


def split_revision(name: str) -> tuple[str, str | None]:
    """`NAME@REVISION` names a branch, a tag or a commit."""
    model, _, revision = name.partition("@")
    return model, revision or None


def download(name: str, *choices: Sequence[str]) -> Path:
    """Returns the cached folder of a model, with the files of the first choice that it has."""
    for files in choices:
        paths = list(itertools.takewhile(bool, (fetch(name, file) for file in files)))
        if len(paths) == len(files) and paths[-1]:
            return paths[-1].parent
    wanted = " or ".join(files[-1] for files in choices)
    raise UserError(_refusal(name, f"it has no {wanted}."))


def fetch(name: str, file: str) -> Path | None:
    """Returns None if the model has no such file."""
    import huggingface_hub  # It takes a while, and most runs never need it.
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    model, revision = split_revision(name)
    try:
        return Path(huggingface_hub.hf_hub_download(model, file, revision=revision))
    except Exception as error:  # The client's errors and its transport's share no base.
        is_offline = isinstance(error, LocalEntryNotFoundError)
        if isinstance(error, EntryNotFoundError) and not (is_offline and _is_unknown(name)):
            return None
        raise UserError(_refusal(name, str(error).strip().partition("\n")[0])) from None


def _is_unknown(name: str) -> bool:
    """Without the Hub, a model that is in the cache lacks just what the cache lacks."""
    import huggingface_hub

    model, revision = split_revision(name)
    files = ("config.json", "tokenizer.json", "vocab.json")
    found = (huggingface_hub.try_to_load_from_cache(model, x, revision=revision) for x in files)
    return not any(isinstance(path, str) for path in found)


def _refusal(name: str, reason: str) -> str:
    return f"{name} does not exist here, and cannot be had from the Hub: {reason}"
