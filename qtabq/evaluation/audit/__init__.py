"""Privacy attacks on synthetic rows, each beside the same attack on people who took no part.

The attribute `qtabq.evaluation.audit` is the function, so reach these modules with `from`.
"""
