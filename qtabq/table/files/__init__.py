"""Read and write tables as files."""

from qtabq.table.files.formats import is_text
from qtabq.table.files.reading import read_table, read_table_and_cells
from qtabq.table.files.writing import check_destination, write_table

__all__ = ["check_destination", "is_text", "read_table", "read_table_and_cells", "write_table"]
