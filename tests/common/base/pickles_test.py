import io
import os
import pickle

import numpy as np
import pytest

from longloom.common.base.errors import UserError
from longloom.common.base.pickles import load_array, load_plain


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data_and_arrays_load(protocol):
    data = {"a": [np.arange(6, dtype=np.int32).reshape(2, 3), np.float32(2), "x", None]}
    loaded = load_plain(io.BytesIO(pickle.dumps(data, protocol)), "x")
    np.testing.assert_equal(loaded, data)


def test_pickled_code_does_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.save(tmp_path / "a.npy", np.array([MakesFolder()]))
    with pytest.raises(UserError, match="would run"):
        load_array(tmp_path / "a.npy")
    assert not (tmp_path / "ran").exists()
    np.load(tmp_path / "a.npy", allow_pickle=True)
    assert (tmp_path / "ran").exists()
