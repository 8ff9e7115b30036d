"""Serves a trained GPTSAN to OpenAI's clients, steered by one spout and prefix.

longloom spout_lm serve --workdir runs/authors --spout mori_ogai --port 8000
"""

from longloom.common.base.flags import Flags
from longloom.common.cli.serve import run_serve
from longloom.spout_lm.family import SPOUT_LM
from longloom.spout_lm.generate import STEERING_FLAGS
from longloom.spout_lm.load import SpoutModel


def _steer(model: SpoutModel, flags: Flags) -> SpoutModel:
    return model.steered(flags.spout, prefix=flags.prefix)


if __name__ == "__main__":
    run_serve(SPOUT_LM, __doc__, STEERING_FLAGS, _steer)
