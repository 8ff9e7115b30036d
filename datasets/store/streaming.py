"""A .npy file of one axis in a bucket, read in blocks as it is sliced. Nothing goes to disk."""

import functools
import io

import numpy as np

from longloom.common.base.buckets import BucketPath
from longloom.common.base.errors import UserError, require

_HEADER_BYTES = 1024
_BLOCK_BYTES, _KEPT_BLOCKS = 1 << 17, 1024


class StreamedArray:
    def __init__(self, path: BucketPath):
        self._path, header = path, io.BytesIO(path.read_bytes(0, _HEADER_BYTES))
        try:
            np.lib.format.read_magic(header)
            self.shape, _, self.dtype = np.lib.format.read_array_header_1_0(header)
        except ValueError as error:
            raise UserError(f"{path} is not a .npy file: {error}.") from None
        self._start, self._size = header.tell(), path.stat().st_size
        needed = self._start + int(np.prod(self.shape)) * self.dtype.itemsize
        require(self._size >= needed, f"{path} is damaged or cut short.")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop = (self._start + i * self.dtype.itemsize for i in span.indices(len(self))[:2])
        if stop - start > _BLOCK_BYTES:
            return np.frombuffer(self._path.read_bytes(start, stop), self.dtype)
        firsts = range(start - start % _BLOCK_BYTES, stop, _BLOCK_BYTES)
        data = b"".join(_block(self, first) for first in firsts)
        return np.frombuffer(data[start % _BLOCK_BYTES :][: stop - start], self.dtype)


@functools.lru_cache(_KEPT_BLOCKS)
def _block(array: StreamedArray, start: int) -> bytes:
    """Rows that follow each other, as a lane's do, share a request."""
    return array._path.read_bytes(start, min(start + _BLOCK_BYTES, array._size))
