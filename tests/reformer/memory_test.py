"""Memory of the compiled gradient of the `book` shape. Nothing here runs."""

import dataclasses
import functools
import math
import re

import jax
import numpy as np

from longloom.common import hardware
from longloom.common.nn.rngs import RowRngs
from longloom.common.parallel import compiling
from longloom.reformer.config import ModelConfig
from longloom.reformer.model import abstract_model
from longloom.reformer.task import ReformerTask


@functools.cache
def compiled(length, **changes):
    model = abstract_model(dataclasses.replace(ModelConfig(), **changes))

    def loss(parameters, ids):
        network = model.bind(parameters)
        return network.token_losses(ids, ids > 0, network.draw(RowRngs.fixed(1))).sum()

    mesh = hardware.Hardware(mesh="data=1").build_mesh(0)
    jitted = compiling.jit(jax.grad(loss), mesh, overlaps=ReformerTask.loops_over_blocks)
    return jitted.lower(model.shapes, np.ones((1, length), np.int32)).compile()


def temporary_bytes(length, layers, **changes):
    """Parameters and gradients are no temporaries, and the stored buckets are taken off."""
    buckets = 4 * ModelConfig().heads * length * layers // 2
    return compiled(length, layers=layers, **changes).memory_analysis().temp_size_in_bytes - buckets


def test_memory_does_not_grow_with_depth():
    assert temporary_bytes(8192, layers=12) < 1.3 * temporary_bytes(8192, layers=2)


def test_memory_grows_with_depth_under_plain_autodiff():
    shallow, deep = (temporary_bytes(8192, layers, stored_tokens=8192) for layers in (2, 12))
    assert deep > 4 * shallow


def test_memory_is_linear_in_length():
    assert 1.7 < temporary_bytes(65_536, layers=2) / temporary_bytes(32_768, layers=2) < 2.2


def test_no_array_is_quadratic_in_length():
    shapes = re.findall(r"\w\[([\d,]+)\]", compiled(65_536, layers=2).as_text())
    largest = max(math.prod(map(int, shape.split(","))) for shape in shapes)
    assert 65_536 * 256 <= largest <= 65_536 * 512
