"""How many rows must share something before a model may keep it."""

MIN_ROWS = 3
"""A label, or a number in a column of few distinct numbers, is kept from this many rows on."""

MIN_ROWS_FOR_A_NUMBER = 5
"""The same for any other number; also the size of the outermost groups."""

GROUP_ROWS = 10
"""Other numbers are known only through the means of groups of this many rows."""
