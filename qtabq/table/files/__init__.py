"""Read and write tables as files."""

from qtabq.table.files.reading import read_cells, read_table, read_table_and_cells
from qtabq.table.files.writing import check_destination, write_table

__all__ = ["check_destination", "read_cells", "read_table", "read_table_and_cells", "write_table"]
