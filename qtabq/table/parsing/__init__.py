"""The one grammar of numbers, dates and blanks in text, for files and DataFrames alike."""
