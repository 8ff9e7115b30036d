"""Finds a model's files: in a folder, or on the Hugging Face Hub."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from longloom.common.base.errors import UserError
from longloom.common.base.files import PathLike

_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILE_SUFFIXES = (".txt", ".json", ".model")


def is_hub_name(name: PathLike) -> bool:
    """What exists here, or looks like a mistyped path, is never sent to the Hub."""
    text = os.fspath(name)
    return bool(
        isinstance(name, str)
        and _NAME.fullmatch(text)
        and not text.endswith(_FILE_SUFFIXES)
        and not Path(text.partition("/")[0]).exists()
    )


def download(name: str, *choices: Sequence[str]) -> Path:
    """Returns the cached folder of a model, with the files of the first choice that it has."""
    import huggingface_hub  # It takes a while, and most runs never need it.
    from huggingface_hub.errors import EntryNotFoundError

    for files in choices:
        try:
            return [Path(huggingface_hub.hf_hub_download(name, file)) for file in files][-1].parent
        except EntryNotFoundError as error:
            failure: Exception = error
        except Exception as error:  # The client's errors and its transport's share no base.
            failure = error
            break
    reason = str(failure).strip().partition("\n")[0]
    raise UserError(f"{name} does not exist here, and cannot be had from the Hub: {reason}")
