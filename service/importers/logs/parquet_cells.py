"""Prints the cells of Parquet files as the texts that CSV would have, in lines of JSON.

It is a program of its own, and imports nothing of habitus: the decoder ends its process at some
damage, and only a process's memory can be bounded. Standard input has the `parts`, and the `limit`
on their unpacked bytes. Each line printed is an object with one key:

    part      the number of the part that is read next
    columns   all that can be read, and `left_out` the others; both come before any rows
    rows      a batch, each row as wide as `columns`
    fault     what the decoder said; `too_large` has the limit
"""

import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson
from arro3.core import Array, DataType
from arro3.io import read_parquet

_OWN_MEMORY = 512 << 20
_BINARY = (DataType.is_binary, DataType.is_large_binary, DataType.is_binary_view)


def main() -> None:
    asked = orjson.loads(sys.stdin.buffer.read())
    _bound_memory(_OWN_MEMORY + 2 * asked["limit"])
    try:
        for key, value in _lines(asked["parts"], asked["limit"]):
            _print(key, value)
    except BaseException as error:  # a panic of Rust's is no Exception
        _print("fault", str(error))


def _print(key: str, value: object) -> None:
    sys.stdout.buffer.write(orjson.dumps({key: value}) + b"\n")
    sys.stdout.buffer.flush()


def _bound_memory(most: int) -> None:
    with suppress(ImportError, ValueError, OSError, OverflowError):  # not every system can
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))


def _lines(parts: list[str], limit: int) -> Iterator[tuple[str, Any]]:
    """Decoding is far cheaper than learning, so a dry run finds damage and bombs first."""
    is_flat: dict[str, bool] = {}
    size = 0
    for number, part in enumerate(parts):
        yield "part", number
        reader = read_parquet(part)
        kinds = zip(reader.schema.names, reader.schema.types, strict=True)
        is_flat |= {name: not DataType.is_nested(kind) for name, kind in kinds}
        for batch in reader:
            size += sum(_size(column) for column in batch.columns) or batch.num_rows
            if size > limit:
                yield "too_large", limit
                return
    yield "left_out", [name for name, flat in is_flat.items() if not flat]
    yield "columns", (names := [name for name, flat in is_flat.items() if flat])
    for number, part in enumerate(parts):
        yield "part", number
        for batch in read_parquet(part):
            own, blank = set(batch.schema.names), [""] * batch.num_rows
            columns = [_texts(batch.column(name)) if name in own else blank for name in names]
            yield "rows", list(zip(*columns, strict=True))


def _plain(column: Array) -> Array:
    values = column.type.value_type if DataType.is_dictionary(column.type) else None
    return column if values is None else column.cast(values)


def _size(column: Array) -> int:
    """As text, a cell takes a byte or two at least, and each repeat of a value takes its own."""
    if DataType.is_string_view(column.type) or DataType.is_binary_view(column.type):
        column = column.cast(DataType.large_binary())
    return max(_plain(column).nbytes, 2 * len(column))


def _texts(column: Array) -> list[str]:
    column = _plain(column)
    kind = column.type
    if DataType.is_fixed_size_binary(kind):
        return [_identifier(value or b"") for value in column.to_pylist()]
    if any(fits(kind) for fits in _BINARY):
        return [_decoded(value or b"") for value in column.to_pylist()]
    texts = [text or "" for text in column.cast(DataType.large_string()).to_pylist()]
    if DataType.is_floating(kind):  # as pandas makes of whole numbers, if one is missing
        return ["" if text == "NaN" else text.removesuffix(".0") for text in texts]
    return texts


def _identifier(value: bytes) -> str:
    return str(uuid.UUID(bytes=value)) if len(value) == 16 else _decoded(value)


def _decoded(value: bytes) -> str:
    """Impala and older Hive write text as binary."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


if __name__ == "__main__":
    main()
