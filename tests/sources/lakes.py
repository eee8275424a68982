"""Tables that their own libraries write, change and read."""

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.catalog.sql import SqlCatalog


def rows(first, count=40, day=None):
    ids = np.arange(first, first + count)
    rng = np.random.default_rng(first)
    x = rng.normal(size=count)
    return pa.table(
        {
            "id": ids,
            "day": ids % 3 if day is None else np.full(count, day),
            "x": x,
            "word": rng.choice(["a", "b", "c"], count),
            "y": (x + rng.normal(size=count) > 0) * 1,
        }
    )


class Delta:
    def __init__(self, folder, data, **options):
        self.path = f"{folder}/delta"
        deltalake.write_deltalake(self.path, data, **{"partition_by": ["day"]} | options)

    @property
    def table(self):
        return deltalake.DeltaTable(self.path)

    @property
    def version(self):
        return self.table.version()

    def read(self):
        query = deltalake.QueryBuilder().register("t", self.table).execute("SELECT * FROM t")
        return pa.table(query.read_all())

    def append(self, data):
        deltalake.write_deltalake(self.path, data, mode="append", schema_mode="merge")

    def overwrite(self, data):
        deltalake.write_deltalake(self.path, data, mode="overwrite")

    def delete(self, condition):
        self.table.delete(condition)

    def merge(self, data):
        merging = self.table.merge(data, "s.id = t.id", source_alias="s", target_alias="t")
        merging.when_matched_update_all().when_not_matched_insert_all().execute()

    def compact(self):
        self.table.optimize.compact()

    def evolve(self):
        self.append(rows(900).append_column("extra", pc.add(rows(900)["x"], 1)))


class Iceberg:
    def __init__(self, folder, data, partitions=(("day", "identity"),)):
        self.catalog = SqlCatalog("lake", uri=f"sqlite:///{folder}/c.db", warehouse=f"{folder}")
        self.catalog.create_namespace("ns")
        self.table = self.catalog.create_table("ns.t", data.schema)
        with self.table.update_spec() as spec:
            for column, transform in partitions:
                spec.add_field(column, transform)
        self.table.append(data)
        self.path = self.table.location()

    @property
    def version(self):
        return self.table.current_snapshot().snapshot_id

    def read(self):
        return self.table.scan().to_arrow()

    def append(self, data):
        self.table.append(data)

    def overwrite(self, data):
        self.table.overwrite(data)

    def delete(self, condition):
        self.table.delete(condition)

    def merge(self, data):
        self.table.upsert(data, ["id"])

    def compact(self):
        self.table.overwrite(self.read())

    def evolve(self):
        from pyiceberg.types import DoubleType

        self.table.update_schema().delete_column("x").rename_column("word", "term").commit()
        self.table.update_schema().add_column("x", DoubleType()).commit()
        self.append(rows(900).rename_columns({"word": "term"}))
