"""The command lines that language models share: `evaluate`, `generate`, and the end of `train`."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator

from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags, write_result
from longloom.common.base.remote import local
from longloom.common.base.sources import ENCODING_FLAG
from longloom.common.base.text import TextReader, standard_input
from longloom.common.cli.train import next_command
from longloom.common.hardware import HARDWARE_FLAGS, Hardware
from longloom.common.language import generation
from longloom.common.language.evaluation import evaluate
from longloom.common.language.network import DEFAULT_TOKENS, LanguageModel
from longloom.common.language.sampling import Sampling
from longloom.common.runs.metrics import add_sample
from longloom.common.runs.run_folder import CHECKPOINT_FLAG, WORKDIR_FLAG
from longloom.common.training.loop import Outcome

DATA_FLAG = Flag("data", str, "A file, folder or quoted glob, raw or prepared.", required=True)
LOADING_FLAGS = [
    WORKDIR_FLAG,
    CHECKPOINT_FLAG,
    *HARDWARE_FLAGS,
    Flag("gin_param", list, "A setting to change, as NAME=VALUE. May be repeated.", []),
]
EVALUATE_FLAGS = [
    DATA_FLAG,
    *LOADING_FLAGS,
    ENCODING_FLAG,
    Flag("sequence_length", int, "The window. Default: the longest trained length."),
    Flag("batch_size", int, "Windows scored at a time."),
]
PROMPT_FLAGS = [
    Flag("prompt", str, "The text to continue. Default: one prompt a line on standard input."),
    Flag("prompt_file", str, "A file whose whole text is the prompt."),
    ENCODING_FLAG,
    Flag("samples", int, "Continuations for each prompt.", 1),
    Flag("jsonl", bool, "Print `prompt` and its continuation `text` as a JSON line.", False),
]
DRAWING_FLAGS = [
    Flag("top_k", int, "Draw from the k likeliest tokens only.", 0),
    Flag("top_p", float, "Draw from the likeliest tokens that make up this share.", 1.0),
    Flag("seed", int, "Decides the draws.", 0),
]
GENERATE_FLAGS = [
    *LOADING_FLAGS,
    *PROMPT_FLAGS,
    Flag("max_tokens", int, f"The most tokens to add. Default: {DEFAULT_TOKENS}."),
    Flag("temperature", float, "0 is greedy.", 1.0),
    *DRAWING_FLAGS,
    Flag("batch_size", int, "Continuations made at a time.", 8),
]


def is_export(flags: Flags) -> bool:
    require(
        (flags.source is None) != (flags.export is None),
        "Give --source to import, or --export to export.",
    )
    return flags.export is not None


def read_prompts(flags: Flags) -> tuple[Iterable[str], int]:
    """Also returns the batch size, which at a terminal waits for no second prompt."""
    if flags.prompt_file is not None:
        require(flags.prompt is None, "Give --prompt or --prompt_file, not both.")
        return [TextReader(flags.encoding).text(local(flags.prompt_file))], flags.batch_size
    if flags.prompt is not None:
        return [flags.prompt], flags.batch_size
    at_once = min(flags.batch_size, flags.samples) if sys.stdin.isatty() else flags.batch_size
    return _typed_prompts(flags.encoding), at_once


def print_evaluation(model: LanguageModel, flags: Flags) -> None:
    metrics = evaluate(
        model,
        flags.data,
        window=flags.sequence_length,
        batch_size=flags.batch_size,
        encoding=flags.encoding,
    )
    print(json.dumps(metrics))


def print_samples(model: LanguageModel, flags: Flags) -> None:
    """Prints each prompt with its continuation. A line of three dashes parts two of them."""
    sampling = Sampling(
        temperature=flags.temperature,
        top_k=flags.top_k,
        top_p=flags.top_p,
        seed=flags.seed,
        beams=getattr(flags, "beams", 1),
    )
    prompts, batch_size = read_prompts(flags)
    pieces = generation.stream(
        model, prompts, flags.max_tokens, sampling, flags.samples, batch_size
    )
    earlier: list[str] = []
    for number, prompt, text, last in pieces:
        if not flags.jsonl:
            opening = "" if earlier else "---\n" * (number > 0) + prompt
            write_result(opening + text + "\n" * last)
        elif last:
            record = {"prompt": prompt, "text": "".join([*earlier, text])}
            write_result(json.dumps(record, ensure_ascii=False) + "\n")
        earlier = [] if last else [*earlier, text]


def print_next_steps(
    family: str, load: Callable[..., LanguageModel], hardware: Hardware, outcome: Outcome
) -> None:
    """Ends a training run with its score, a sample and the command to run next."""
    write_result(f"Held-out bits per byte: {outcome.dev['bits_per_byte']:.3f}\n")
    model = load(outcome.workdir, checkpoint="last", hardware=hardware)
    if not model.tokenizer.has_text:
        return
    sampling, prompt = Sampling(temperature=0.8), "" if model.start_token else "\n"
    longest = min(DEFAULT_TOKENS, model.trained_length or model.position_limit)
    length = min(longest, model.frame(model.tokenizer.encode(prompt), None)[1])
    (sample,) = generation.generate(model, [prompt], max_tokens=length, sampling=sampling)
    add_sample(outcome.workdir, outcome.step, "sample", sample)
    # A young model writes control characters, which would upset a terminal.
    shown = "".join(c if c.isprintable() or c in "\n\t" else "\ufffd" for c in sample)
    write_result(
        f"\nSample:\n{shown}\n" + next_command(family, "generate", outcome, "--prompt 'The '")
    )


def _typed_prompts(encoding: str) -> Iterator[str]:
    line = None
    for line in TextReader(encoding).lines(standard_input()):
        yield line.decode(errors="surrogateescape")
    require(line is not None, "Standard input is empty. Give --prompt, or a prompt on each line.")
