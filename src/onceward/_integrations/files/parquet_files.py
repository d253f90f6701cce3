"""Events from and to Parquet, a batch at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from onceward._base import jsontext
from onceward._base.errors import InvalidInput
from onceward._core.events.batch import MAX_BATCH, Timestamp
from onceward._integrations.files.layout import MATCHED, PROPERTIES, REQUIRED, Column, Layout
from onceward._integrations.files.rows import Parsed
from onceward._integrations.files.source import BLOCK_CHARS
from onceward._integrations.files.table import Table

#: Readers skip and share out their work by the row group, so one should be large.
_ROW_GROUP_BYTES = 32 * 1024 * 1024
_TYPES: dict[str, Any] = dict.fromkeys([*REQUIRED, MATCHED, PROPERTIES], pa.string())
_SCHEMA = pa.schema(_TYPES | {"timestamp": pa.timestamp("us", "UTC")})
#: Some writers do not mark their strings as text.
_TEXTS = (pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())

_values = jsontext.Reader(list[Any])


def read_parquet(file: IO[bytes], sources: Mapping[str, str]) -> Iterator[Parsed]:
    try:
        parquet = pq.ParquetFile(file, buffer_size=BLOCK_CHARS, pre_buffer=False)
        # pandas saves a frame's row numbers under such a name.
        names = [name for name in parquet.schema_arrow.names if not name.startswith("__index_")]
        layout = Layout(names, sources, typed=True)
        layout.check_header()
        row = 1
        for batch in parquet.iter_batches(MAX_BATCH // 5, columns=names):
            for part in _bounded(batch):
                columns = list(map(_as_json_values, names, part.columns))
                yield Table(layout, columns, range(row, row + len(part))).events()
                row += len(part)
    except (pa.ArrowException, OSError, OverflowError) as error:
        raise InvalidInput(f"The file cannot be read as Parquet: {error}") from None


def _bounded(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    if len(batch) == 1 or batch.nbytes <= BLOCK_CHARS:
        yield batch
    else:
        yield from _bounded(batch.slice(0, len(batch) // 2))
        yield from _bounded(batch.slice(len(batch) // 2))


def _as_json_values(name: str, array: Any) -> Column:
    try:
        if _has_infinity(array):
            raise InvalidInput(f"The column {name!r:.60} holds an infinity, which is no quantity.")
        # Through text, or a 32-bit 0.1 would become 0.10000000149.
        for target in [_readable(array.type, floats) for floats in (pa.string(), pa.float64())]:
            array = array.cast(options=pc.CastOptions(target, allow_time_truncate=True))
        values: list[Any] = array.to_pylist(maps_as_pydicts="strict")
        if pa.types.is_string(array.type) or pa.types.is_integer(array.type):
            return values
        # NaN, which is how pandas writes a missing number, becomes null here.
        return _values.parse(jsontext.encode(values))
    except InvalidInput:
        raise
    except (TypeError, ValueError, KeyError) as error:
        raise InvalidInput(f"The column {name!r:.60} cannot be held in JSON: {error}") from None


def _readable(type: Any, floats: Any) -> Any:
    """The nearest type whose values Python and JSON hold rightly, at every depth."""
    if pa.types.is_dictionary(type):
        return _readable(type.value_type, floats)
    if pa.types.is_struct(type):
        return pa.struct([field.with_type(_readable(field.type, floats)) for field in type])
    if pa.types.is_map(type):
        return pa.map_(_readable(type.key_type, floats), _readable(type.item_type, floats))
    if isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.large_list(_readable(type.value_type, floats))
    if pa.types.is_timestamp(type):
        return pa.timestamp("us", type.tz and "UTC")
    if type in _TEXTS or pa.types.is_fixed_size_binary(type):
        return pa.string()
    return floats if type in (pa.float16(), pa.float32()) else type


def _has_infinity(array: Any) -> bool:
    if pa.types.is_struct(array.type):
        return any(map(_has_infinity, array.flatten()))
    if pa.types.is_nested(array.type):
        return _has_infinity(array.values)
    return pa.types.is_floating(array.type) and bool(pc.any(pc.is_inf(array)).as_py())


def write_parquet(pages: Iterable[Sequence[Any]], file: IO[bytes]) -> None:
    """Each page is a list of an export's rows."""
    with pq.ParquetWriter(file, _SCHEMA, compression="zstd") as writer:
        group: list[pa.RecordBatch] = []
        size = 0
        for rows in pages:
            group.append(_as_batch(rows))
            size += group[-1].nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group, _SCHEMA))
                group, size = [], 0
        if size:
            writer.write_table(pa.Table.from_batches(group, _SCHEMA))


def _as_batch(rows: Sequence[Any]) -> pa.RecordBatch:
    columns = [
        [row.transaction_id for row in rows],
        [row.customer_id for row in rows],
        [row.event_type for row in rows],
        msgspec.convert([row.timestamp for row in rows], list[Timestamp]),
        [row.matched_customer_id for row in rows],
        [bytes(row.properties) or None for row in rows],
    ]
    return pa.record_batch(columns, schema=_SCHEMA)
