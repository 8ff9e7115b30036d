"""Presets, and Trax's flags and bindings."""

import jax
import pytest

from longloom.common.base.errors import UserError
from longloom.common.base.flags import parse_flags
from longloom.common.cli import train
from longloom.reformer.family import REFORMER
from longloom.reformer.model import abstract_model
from longloom.reformer.presets import preset

NOTEBOOK = """
import trax.layers
train.model = @trax.models.ReformerLM
layers = [@TimeBinCausalAttention, @LSHCausalAttention]
ReformerLM.attention_type = %layers
TransformerLM.attention_type = %layers
ReformerLM.n_layers = 6
ReformerLM.d_model = 256
ReformerLM.d_ff = 512
ReformerLM.n_heads = 2
ReformerLM.d_attention_key = 64
ReformerLM.d_attention_value = 64
ReformerLM.vocab_size = 320
ReformerLM.max_len = 524288
ReformerLM.axial_pos_shape = (512, 1024)
ReformerLM.d_axial_pos_embs = (64, 192)
ReformerLM.ff_activation = @trax.layers.Relu
TimeBinCausalAttention.bin_length = 64
TimeBinCausalAttention.n_bins = None
LSHCausalAttention.n_bins = 8192
LSHCausalAttention.n_buckets = [64, 128]
LSHCausalAttention.n_hashes = 1
LSHCausalAttention.attend_across_buckets = True
MultifactorSchedule.factors = 'constant * linear_warmup * cosine_decay'
MultifactorSchedule.constant = 0.01
MultifactorSchedule.warmup_steps = 100
Adam.b1 = 0.86
"""


def resolve(*arguments):
    config, inputs = train.resolve(
        REFORMER, parse_flags(train.train_flags(REFORMER), list(map(str, arguments)))
    )
    return inputs, config


@pytest.mark.parametrize(("name", "size"), [("base", 98_826_498), ("enwik8", 149_182_722)])
def test_parameter_counts(name, size):
    assert abstract_model(preset(name).model).size == size


def test_traxs_schedule():
    for config in (preset("base"), resolve("--multi_factor_schedule")[1]):
        rates = [config.schedule.rate(step, 0.9) for step in (0, 1000, 2000, 8000)]
        assert rates == pytest.approx([0, 3.4939e-4, 6.9877e-4, 3.4939e-4], rel=1e-4)


def test_the_default_preset_ends_with_long_rows_and_has_lsh():
    config = preset()
    assert "lsh" in config.model.kinds
    assert config.data.sequence_length >= 4096


def test_traxs_flags_select_its_model_and_defaults(monkeypatch):
    monkeypatch.setattr("longloom.common.hardware.Hardware.start", lambda _: jax.devices("cpu"))
    inputs, config = resolve("--data_folder=text", "--epochs=3", "--steps_per_epoch=7", "--tpu")
    assert (inputs["data"], inputs["workdir"], inputs["hardware"].platform) == (
        "text",
        "model",
        "tpu",
    )
    assert config.model == preset("base").model
    training = config.training
    assert (training.steps, training.eval_every, training.save_every) == (21, 7, 7)
    assert config.schedule.rate(0, 0.0) == config.schedule.rate(20, 1.0) == 1e-4
    assert resolve("--epochs=1", "--learning_rate=0.5")[1].schedule.rate(9, 0.9) == 0.5
    assert resolve("--epochs=1", "--preset=tiny")[1].model == preset("tiny").model


def test_traxs_bindings(tmp_path):
    (tmp_path / "a.gin").write_text(NOTEBOOK)
    config = resolve("--gin_file", tmp_path / "a.gin")[1]
    assert abstract_model(config.model).size == 2_748_224
    assert (config.model.lsh_chunk, config.model.local_chunk) == (64, 64)
    assert (config.data.sequence_length, config.optimizer.b1) == (524_288, 0.86)
    assert config.schedule.rate(100, 0.0) == 0.01


def test_flags_win_over_bindings_and_a_budget_replaces_the_presets():
    config = resolve("--gin_param=training.seed=1", "--seed=2", "--gin_param=training.steps=5")[1]
    assert (config.training.seed, config.training.steps, config.training.minutes) == (2, 5, None)
    assert resolve("--preset=tiny", "--minutes=2")[1].training.steps is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--train=a", "--data_folder=b"], "conflict"),
        (["--steps=5", "--epochs=2"], "conflict"),
        (["--steps=5", "--minutes=2"], "not both"),
        (["--steps=0"], "at least 1"),
        (["--preset=tinny"], "Did you mean tiny"),
        (["--gin_param=ReformerLM.d_modle=8"], "Did you mean ReformerLM.d_model"),
        (["--gin_param=width=8"], "width is not a setting"),
        (["--gin_param=LSHCausalAttention.hard_k=4"], "not supported"),
        (["--gin_param=ReformerLM.attention_type=@Other"], "Other"),
        (["--gin_param=model.layers=5"], "must divide"),
        (["--gin_param=model.lsh_buckets=7"], "even"),
    ],
)
def test_mistakes_name_the_setting(arguments, message):
    with pytest.raises(UserError, match=message):
        resolve(*arguments)
