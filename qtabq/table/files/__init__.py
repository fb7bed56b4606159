"""Read and write tables as files."""

from qtabq.table.files.formats import (
    check_destination,
    read_table,
    read_table_and_cells,
    write_table,
)

__all__ = ["check_destination", "read_table", "read_table_and_cells", "write_table"]
