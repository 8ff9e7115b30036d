"""The TFRecord container, and `tf.train.Example` with whole numbers.

TensorFlow's own reader cannot start in the middle of a file, which shuffling and resuming need.
"""

import io
import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, message, message_factory, text_format

LONGEST_RECORD = 1 << 26
_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
# On the wire, a map is a list of keys with values.
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Numbers" field { name: "value" number: 1 label: LABEL_REPEATED
                                       type: TYPE_INT64 } }
message_type { name: "Feature" field { name: "numbers" number: 3 type_name: "Numbers" } }
message_type { name: "Entry" field { name: "key" number: 1 type: TYPE_STRING }
                             field { name: "feature" number: 2 type_name: "Feature" } }
message_type { name: "Features" field { name: "entries" number: 1 label: LABEL_REPEATED
                                        type_name: "Entry" } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""
_Example: Any = message_factory.GetMessages(
    [text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())]
)["Example"]


class DamageError(Exception):
    """Says what is wrong with a record."""


class Frame(NamedTuple):
    offset: int
    data: bytes
    """Its header, payload and checksum, as far as they are there."""


def encode(features: Mapping[str, Any]) -> bytes:
    """Returns one record of a file."""
    example = _Example()
    for key, values in features.items():
        example.features.entries.add(key=key).feature.numbers.value[:] = np.ravel(values).tolist()
    payload = example.SerializeToString()
    header = _HEADER.pack(len(payload), _masked(len(payload).to_bytes(8, "little")))
    return header + payload + _CHECKSUM.pack(_masked(payload))


def decode(data: bytes) -> dict[str, np.ndarray]:
    if len(data) < _frame_size(data):
        raise DamageError("the file is cut off")
    payload = data[_HEADER.size : -_CHECKSUM.size]
    if _CHECKSUM.pack(_masked(payload)) != data[-_CHECKSUM.size :]:
        raise DamageError("the record's checksum is wrong")
    try:
        entries = _Example.FromString(payload).features.entries
    except message.DecodeError:
        raise DamageError("the record is no tf.train.Example") from None
    return {entry.key: np.array(entry.feature.numbers.value[:], np.int64) for entry in entries}


def frames(file: io.BufferedIOBase) -> Iterator[Frame]:
    """After a damaged header, it goes on at the next place that has a sound one."""
    offset = 0
    while header := file.read(_HEADER.size):
        if not is_header(header):
            yield Frame(offset, header)
            while len(header) == _HEADER.size and not is_header(header):
                header, offset = header[1:] + file.read(1), offset + 1
            if len(header) < _HEADER.size:
                return
        data = header + file.read(_frame_size(header) - _HEADER.size)
        yield Frame(offset, data)
        offset += len(data)


def _frame_size(data: bytes) -> int:
    if len(data) < _HEADER.size:
        raise DamageError("the file is cut off")
    length, checksum = _HEADER.unpack_from(data)
    if checksum != _masked(data[:8]):
        raise DamageError("the checksum of the record's length is wrong")
    if length > LONGEST_RECORD:
        raise DamageError(f"the record has more than {LONGEST_RECORD >> 20} MiB")
    return _HEADER.size + length + _CHECKSUM.size


def is_header(header: bytes) -> bool:
    try:
        return _frame_size(header) > 0
    except DamageError:
        return False


def _masked(data: bytes) -> int:
    checksum = google_crc32c.value(data)
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF
