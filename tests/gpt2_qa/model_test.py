import dataclasses

import jax
import numpy as np
import pytest

from longloom.common.nn.parameters import parameters_of
from longloom.gpt2_qa import lora
from longloom.gpt2_qa.examples import Example
from longloom.gpt2_qa.model import abstract_model
from longloom.gpt2_qa.packing import pack
from longloom.gpt2_qa.presets import preset
from tests.gpt2_qa.small import SMALL, all_logits, build, plain_logits
from tests.support.weights import largest_difference

IDS = np.random.default_rng(0).integers(258, size=40)
EXAMPLES = [Example(IDS[:7], IDS[7:8]), Example(IDS[10:22], IDS[14:23])]
loss_and_grads = jax.jit(
    jax.value_and_grad(lambda model, row: model.summed_loss(row), has_aux=True)
)


def plain_loss(network, inputs, labels):
    logits = plain_logits(network, inputs)[-len(labels) :]
    return (np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(labels)), labels]).sum()


def test_packed_pairs_score_as_each_does_alone_in_numpy():
    network, row = build(), pack(EXAMPLES, 2, 19, 10, 12)
    (nats, count), _ = loss_and_grads(network, row)
    expected = sum(plain_loss(network, *example[:2]) for example in EXAMPLES)
    assert (nats, count) == (pytest.approx(expected, rel=1e-5), 10)
    running_on = row._replace(positions=np.arange(19, dtype=np.int32))
    assert abs(loss_and_grads(network, running_on)[0][0] - expected) > 0.1


def test_padding_changes_neither_loss_nor_gradients():
    network, roomy = build(), pack(EXAMPLES, 3, 40, 16, 20)
    roomy.tokens[19:], roomy.labels[10:] = IDS[19:], IDS[:6]
    tight = loss_and_grads(network, pack(EXAMPLES, 2, 19, 10, 12))
    assert largest_difference(loss_and_grads(network, roomy), tight) < 1e-4


@pytest.mark.parametrize(
    ("name", "size"), [("small", 101_642_496), ("medium", 324_426_752), ("large", 736_034_560)]
)
def test_parameter_counts(name, size):
    assert abstract_model(preset(name).model).size == size


def test_merged_adapters_compute_the_same():
    adapted = build(dataclasses.replace(SMALL, lora_rank=3))

    def merged(scale):
        return plain_logits(
            abstract_model(SMALL).bind(lora.merged(parameters_of(adapted), scale)), IDS
        )

    logits = all_logits(adapted, IDS)
    np.testing.assert_allclose(logits, merged(SMALL.lora_scale), atol=2e-3)
    assert np.abs(logits - merged(0)).max() > 0.1
