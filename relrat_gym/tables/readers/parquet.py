"""The reader for Parquet files and Hive-partitioned directories of them."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from relrat_gym.tables.readers.dataframe import open_lazy_frame
from relrat_gym.tables.table import Table

PARQUET_SUFFIXES = (".parquet", ".pq")


class ParquetShard(NamedTuple):
    """One file of a Parquet data set."""

    path: Path
    frame: pl.LazyFrame  # includes the partition keys, as string columns
    row_count: int


def is_parquet_source(path: Path) -> bool:
    """Return whether `path` is a directory, or has the suffix of a Parquet file."""
    return path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES


def scan_shards(path: Path) -> list[ParquetShard]:
    """Return the shards of the Parquet file or directory at `path`, reading only their metadata.

    Raises:
        ValueError: If there is no Parquet file, one is malformed, or their columns differ.
    """
    partition_keys_by_file = _find_partitions(path.absolute()) if path.is_dir() else {path: {}}
    shards = []
    for file, partition_keys in partition_keys_by_file.items():
        frame = pl.scan_parquet(file.absolute(), glob=False, hive_partitioning=False)
        try:
            row_count = frame.select(pl.len()).collect().item()
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"{file} cannot be read as Parquet: {str(error).splitlines()[0]}") from error
        key_columns = (pl.lit(value, pl.String).alias(key) for key, value in partition_keys.items())
        shards.append(ParquetShard(file, frame.with_columns(key_columns), row_count))
    if not shards:
        raise ValueError(f"{path} holds no Parquet files.")
    if len({frozenset(shard.frame.collect_schema()) for shard in shards}) > 1:
        raise ValueError(f"the Parquet files in {path} must all have the same columns.")
    return shards


def open_parquet(name: str, path: Path) -> Table:
    """Open the Parquet file or directory at `path` as the table `name`."""
    shards = scan_shards(path)
    table = open_lazy_frame(name, pl.concat([shard.frame for shard in shards], how="diagonal_relaxed"))
    shard_offsets = np.cumsum([0, *(shard.row_count for shard in shards)])

    def format_source_row(row_index: int) -> str:
        """Return the location of row `row_index` within its shard, with the shard's path in a directory."""
        shard_index = int(np.searchsorted(shard_offsets, row_index, "right")) - 1
        location = table.format_source_row(row_index - shard_offsets[shard_index])
        return f"{shards[shard_index].path}, {location}" if path.is_dir() else location

    return replace(table, format_source_row=format_source_row)


def _find_partitions(directory: Path) -> dict[Path, dict[str, str | None]]:
    """Return the partition keys of each Parquet file in `directory`, as strings: `rater=007` gives "007"."""
    import pyarrow as pa
    from pyarrow import dataset

    partition_keys_by_file = {}
    for file in sorted(map(Path, dataset.dataset(directory, pa.schema([]), "parquet").files)):
        if file.suffix.lower() not in PARQUET_SUFFIXES:
            continue
        relative_path = file.relative_to(directory)
        key_names = [part.partition("=")[0] for part in relative_path.parent.parts if "=" in part]
        partitioning = dataset.HivePartitioning(pa.schema([(key, pa.string()) for key in key_names]))
        expression = partitioning.parse(f"/{relative_path.as_posix()}")
        partition_keys_by_file[file] = dataset.get_partition_keys(expression)
    return partition_keys_by_file
