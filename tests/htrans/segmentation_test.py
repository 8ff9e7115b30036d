"""How a document is cut into segments, and how windows are looped over, does not matter."""

import numpy as np
import pytest

from longloom.htrans.config import QUIRKS
from tests.htrans.small import WINDOW, build, read, tokens

IDS = tokens(8 * WINDOW)
POSITIONS = [{"relative_positions": kind} for kind in ("t5", "fourier", "rotary")]
RECURRENT = [
    {"recurrent_layers": (0,), "gate": gate, "layout": layout, "quirks": quirks}
    for gate, quirks in (("bias", ()), ("lstm", QUIRKS))
    for layout in ("skip", "single", "dual")
]


def logits(windows, **changes):
    return read(build(segment=windows * WINDOW, layers=1, **changes), IDS)[0]


@pytest.mark.parametrize(
    "variant", [*POSITIONS, *RECURRENT, {"ngrams": 4}], ids=lambda v: str([*v.values()][:3])
)
def test_segments_of_one_four_and_eight_windows_agree(variant):
    by_window = logits(1, **variant)
    np.testing.assert_allclose(logits(4, **variant, unrolled_windows=0), by_window, atol=1e-5)
    np.testing.assert_allclose(logits(8, **variant, unrolled_windows=0), by_window, atol=1e-5)


@pytest.mark.parametrize(
    "form",
    [{}, {"stack_window": 2 * WINDOW}, {"stack_window": -1, "unrolled_windows": 0}],
    ids=["unrolled", "stack", "scanned stack"],
)
def test_unrolled_and_stack_window_forms_agree(form):
    def run(**changes):
        return read(build(recurrent_layers=(0,), relative_positions="rotary", **changes), IDS)[0]

    np.testing.assert_allclose(run(segment=4 * WINDOW, **form), run(), atol=1e-5)


def test_without_the_cache_it_does_matter():
    assert np.abs(logits(1, cache=False) - logits(1))[:, WINDOW:].max() > 0.01
