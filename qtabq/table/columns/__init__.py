"""One column: what it holds, how it is fitted, and the way between its cells and its levels."""
