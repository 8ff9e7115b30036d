"""Meliad's config files, bindings and datasets."""

import math

import pytest

from longloom.common.base.errors import UserError
from longloom.common.base.flags import parse_flags
from longloom.common.base.resources import packaged
from longloom.common.cli import train
from longloom.datasets.inspect import describe
from longloom.htrans.config import QUIRKS
from longloom.htrans.family import HTRANS
from longloom.htrans.model import abstract_model
from longloom.htrans.presets import preset
from longloom.tokenize.load import load_tokenizer

CONFIGS = packaged("htrans/compat/configs")


def resolve(*arguments):
    config, inputs = train.resolve(
        HTRANS, parse_flags(train.train_flags(HTRANS), list(map(str, arguments)))
    )
    return inputs, config


def on_base(*names, flags=()):
    files = [f"--gin_file={name}.gin" for name in ("base_htrans", *names)]
    return resolve(*files, *flags)[1]


def test_parameter_counts():
    assert abstract_model(on_base("size/tiny_test").model).size == 295_816
    counts = {
        "options/positions_t5": 151_023_712,
        "size/layer13": 163_608_936,
        "recurrent/bias_skip": 160_462_968,
        "options/external_memory_8k": 151_023_720,
    }
    for name, count in counts.items():
        assert abstract_model(on_base("size/medium_150M", name).model).size - 256 * 1024 == count


def test_all_63_configs_load():
    names = {str(path.relative_to(CONFIGS).with_suffix("")) for path in CONFIGS.rglob("*.gin")}
    assert len(names) == 63
    flags = ["--train=text", "--tokenizer=bytes"]
    for name in names - {"memory_configuration", "options/window_1024", "options/window_2048"}:
        assert on_base(name, flags=flags).model.quirks == QUIRKS
    for window in (1024, 2048):
        assert on_base("options/seq_4096", f"options/window_{window}").model.window == window
        with pytest.raises(UserError, match="must divide"):
            on_base(f"options/window_{window}")
    assert on_base("memory_configuration", flags=["--gin_param=NUM_MEMORY_HEADS=8"])
    with pytest.raises(UserError, match="NUM_MEMORY_HEADS"):
        on_base("memory_configuration")
    assert on_base("options/final_mlp").model.final_mlp_width == 2048


@pytest.mark.parametrize(
    ("names", "parameter", "rates"),
    [
        ([], None, {0: 0, 500: 0.005, 125_000: 0.0055, 250_000: 0.001, 500_000: 0.0005}),
        (["lr_linear_decay", "lr_scale_2"], None, {62_500: 0.0155, 500_000: 0.001}),
        (["lr_cosine_decay_spike"], None, {500: 0.018, 5000: 0.02, 125_000: 0.0055}),
        (
            ["lr_max_steps_125k"],
            "lr_cosine_decay.decay_after=False",
            {62_500: 0.0055, 10**6: 0.001},
        ),
        (["lr_rsqrt_decay"], None, {62_500: 0.002, 500: 0.0005 * math.sqrt(250)}),
        (["lr_rsqrt_decay_std"], "Trainer.warmup_steps=0", {0: 0.1, 40_000: 0.005}),
        ([], "Trainer.learning_rate_schedule=@lr_exponential_decay", {125_000: 10**-2.5}),
        ([], "Trainer.learning_rate_schedule=@lr_constant", {10**6: 0.01}),
        ([], "Trainer.optimizer_factory=@optimizer_config.AdamConfig()", {1000: 5e-4}),
    ],
)
def test_schedules(names, parameter, rates):
    flags = [f"--gin_param={parameter}"] if parameter else []
    config = on_base(*(f"options/{name}" for name in names), flags=flags)
    ours = {step: config.schedule.rate(step, config.training.progress(step, 0)) for step in rates}
    assert ours == pytest.approx(rates, rel=1e-3)


def test_a_users_own_file_runs_unchanged(tmp_path):
    (tmp_path / "mine.gin").write_text(
        'include "recurrent/lstm_single.gin"\nfrom transformer import transformer_layer\n'
        "NUM_LAYERS = 4\ntransformer_layer.TransformerLayer:\n  recurrent_num_states = 7\n"
        "decoder_stack.TransformerTaskConfig.batch_size = 3\n"
    )
    files = ["--gin_file=transformer/configs/base_htrans.gin", "--gin_file=mine.gin"]
    inputs, config = resolve(
        *files, f"--gin_search_paths=x,{tmp_path}", "--num_steps=9", "--mesh=data=2"
    )
    model = config.model
    assert (model.layers, model.states, model.gate, model.layout) == (4, 7, "lstm", "single")
    assert (config.training.steps, config.training.batch_size) == (9, 6)
    assert (inputs["hardware"].dtype, config.optimizer.name) == ("bfloat16", "adafactor")
    assert inputs["tokenizer"].fingerprint == load_tokenizer("bytes-raw").fingerprint


def test_only_meliads_names_bring_meliads_defaults():
    assert resolve("--gin_param=model.layers=4")[1] == preset(changes={"model.layers": 4})
    assert resolve("--gin_param=NUM_LAYERS=4")[1].model.quirks == QUIRKS
    config = resolve("--preset=xl", "--gin_param=DecoderStack.num_layers=5")[1]
    assert config == preset("xl", {"model.layers": 5})


def test_enwik8_is_cut_at_pages_and_keeps_every_byte(tmp_path):
    (tmp_path / "enwik8").mkdir()
    text = b"<page>a\r\n<page>b" + b"<page>" + b"c" * 600 + b"<page>\xe7\xb3"
    for split in ("train", "test"):
        (tmp_path / "enwik8" / f"enwik8_{split}").write_bytes(text)
    name = "--gin_param=TransformerTaskConfig.dataset_name='enwik8'"
    inputs = resolve(name, f"--default_data_dir={tmp_path}")[0]
    counts = describe(inputs["dev"], tokenizer=inputs["tokenizer"])
    assert [example["tokens"] for example in counts["examples"]] == [16, 606, 8]
    assert counts["tokens"] == len(text)


def test_pg19_comes_from_its_folders(tmp_path):
    files = ["--gin_file=base_htrans.gin", "--gin_file=tasks/pg19_bytes.gin"]
    inputs = resolve(*files, f"--default_data_dir={tmp_path}")[0]
    assert (inputs["data"], inputs["dev"]) == (tmp_path / "train", tmp_path / "test")
    assert inputs["tokenizer"].fingerprint == load_tokenizer("bytes-t5").fingerprint
    with pytest.raises(UserError, match="--default_data_dir"):
        resolve(*files)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("DecoderStack.num_layer=2", "Did you mean DecoderStack.num_layers"),
        ("NUM_LAYER=2", "Did you mean NUM_LAYERS"),
        ("DecoderStack.memory_layer_indices=(12,)", "outside model.layers=12"),
        ("TransformerLayer.use_causal_mask=False", "not supported"),
        ("TransformerTaskConfig.sequence_length=256", "must divide"),
        ("TransformerTaskConfig.dataset_name='c4'", "c4"),
    ],
)
def test_mistakes_name_the_setting(binding, message):
    with pytest.raises(UserError, match=message):
        resolve(f"--gin_param={binding}")


@pytest.mark.parametrize("steps", [1250, 10_000])
@pytest.mark.parametrize(
    "kind", ["cosine_decay", "linear_decay", "rsqrt_decay", "exponential_decay"]
)
def test_the_learning_rate_is_the_peak_of_meliads_schedules(kind, steps):
    schedule = f"--gin_param=Trainer.learning_rate_schedule=@lr_{kind}"
    config = on_base(flags=[schedule, f"--steps={steps}", "--learning_rate=0.01"])
    rates = [config.schedule.rate(step, step / steps) for step in range(steps)]
    assert max(rates) == pytest.approx(0.01)


def test_memorizing_takes_the_papers_gate_if_keys_are_not_normalized():
    config = resolve("--preset=memorizing", "--gin_param=model.normalize_keys=False")[1]
    assert config.model.memory_layers and not config.model.memory_shift
