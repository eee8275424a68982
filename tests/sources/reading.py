"""Writing small inputs, and reading them the way a cluster would: through pickle."""

import pickle

import pyarrow as pa
import pyarrow.parquet as pq

from streamclf.expressions.expression import parse
from streamclf.sources.contract import Request
from streamclf.sources.opening import open_files
from streamclf.sources.schema import value_type, working_type


def sent(value):
    return pickle.loads(pickle.dumps(value))  # noqa: S301


def mapper(function, items):
    return [sent(sent(function)(sent(item))) for item in items]


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def catalog_of(*paths):
    return open_files([str(path) for path in paths], mapper)


def shards_of(catalog, columns=None, where=None, **options):
    names = tuple(catalog.columns if columns is None else columns)
    return catalog.shards(Request(names, where and parse(where), **options))


def batches_of(catalog, columns=None, where=None, **options):
    shards = shards_of(catalog, columns, where, **options)
    return [batch for shard in shards for batch in sent(shard).batches()]


def read(catalog, columns=None, where=None, **options):
    """The values by column, after checking each batch against the contract."""
    values = {name: [] for name in (catalog.columns if columns is None else columns)}
    for batch in batches_of(catalog, columns, where, **options):
        assert batch.table.num_rows == len(batch) > 0
        assert batch.table.schema.names == list(values)
        batch.table.validate(full=True)
        for name, array in zip(values, batch.table.columns, strict=True):
            assert value_type(array.type) == working_type(value_type(catalog.columns[name].type))
            values[name] += array.to_pylist()
    return values
