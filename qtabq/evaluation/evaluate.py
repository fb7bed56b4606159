"""Every measure of one synthetic table, each beside what shuffled columns get."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState
from qtabq.evaluation.coding import listed, row_keys, shuffle_columns
from qtabq.evaluation.detection import FEWEST_ROWS, detect
from qtabq.evaluation.downstream import Downstream, Rows, Task
from qtabq.evaluation.nearness import nearer_share
from qtabq.evaluation.report import Compared, Report
from qtabq.evaluation.scorer import Scorer, overlap
from qtabq.evaluation.similarity import Parts, shared_mass


def evaluate(
    real: pd.DataFrame,
    synthetic: pd.DataFrame,
    *,
    target: Hashable | None = None,
    holdout: pd.DataFrame | None = None,
    estimator: Any = None,
    model: Any = None,
    random_state: RandomState = 0,
) -> Report:
    """Compare a synthetic table with the real one that its generator learnt from.

    Columns of identifiers and free text are left out.

    Args:
        target: A column to predict from the others, for the downstream score.
        holdout: Real rows that the generator never saw. Detection and the downstream score are
            tested on them, and they give `nearer_to_training`.
        estimator: The scikit-learn predictor of `target`; gradient boosting by default.
        model: The fitted synthesizer, for its bins, identifiers and training plot.
        random_state: Seeds the shuffling, the splits and the predictors.
    """
    if estimator is not None and target is None:
        raise ValueError("An estimator needs a column to predict. Pass target= too.")
    if model is not None and not hasattr(model, "encode"):
        raise TypeError(
            f"model must be a fitted qtabq synthesizer, not a {type(model).__name__}. "
            "A predictor of the target goes in estimator=."
        )
    if model is not None and not hasattr(model, "schema_"):
        raise ValueError("The model is not fitted. Call its fit method first.")
    scorer = Scorer(real, schema=None if model is None else model.schema_)
    coder = scorer.coder
    task = None if target is None else Task(coder, target, estimator)
    labels = coder.new_labels()
    training = Rows(real, coder.real)
    sample = Rows(synthetic, coder.values(synthetic, "synthetic", labels))
    held_out = None if holdout is None else Rows(holdout, coder.values(holdout, "holdout", labels))
    rng = np.random.default_rng(random_state)
    # Most measures move with the number of rows, so the baseline has as many as the sample.
    shuffled = shuffle_columns(real, len(synthetic), random_state=rng)
    baseline = Rows(shuffled, coder.values(shuffled, "real"))
    rivals = sample, baseline

    downstream = task.run(training, *rivals, held_out, rng) if task else None
    parts = [scorer.similarity.parts(rows.values) for rows in rivals]
    real_keys = row_keys(coder.real)
    (real_cells, *cells), bins_note = _cells(scorer, model, [training, *rivals])
    columns = _column_table(scorer, sample.values, *parts)
    genuine = (held_out or training).values
    figures: dict[str, list[Any]] = {
        "score": [part.score for part in parts],
        "column_shapes": [part.column_shapes for part in parts],
        "pair_trends": [part.pair_trends for part in parts],
        "detection_auc": [detect(genuine, r.values, coder, rng) for r in rivals],
    }
    # Where most real rows are alone in their cell, even fresh real rows would score near 1.
    if pd.Index(real_cells).duplicated(keep=False).mean() >= 0.5:
        figures["joint_tv"] = [1 - shared_mass(real_cells, keys) for keys in cells]
    figures |= _downstream_figures(downstream) if downstream else {}
    figures["overlap"] = [overlap(real_keys, row_keys(rows.values)) for rows in rivals]
    figures["overlap_binned"] = [overlap(real_cells, keys) for keys in cells]
    if held_out:
        figures["nearer_to_training"] = [
            nearer_share(coder.real, held_out.values, rows.values, coder.categorical, rng)
            for rows in rivals
        ]
    figures = {name: pair for name, pair in figures.items() if pair[0] is not None}

    return Report(
        summary=pd.DataFrame.from_dict(figures, "index", float, ["synthetic", "shuffled"]),
        columns=columns,
        pairs=_pair_table(scorer, *parts),
        downstream=downstream,
        identifiers=tuple(coder.identifiers),
        notes=(
            *_notes(scorer, figures, parts, columns, downstream, held_out is not None),
            *bins_note,
        ),
        history=getattr(model, "history_", None),
        compared=Compared(coder.names, coder.kinds, coder.spans, labels, coder.real, sample.values),
    )


def _cells(scorer: Scorer, model: Any, tables: list[Rows]) -> tuple[list[np.ndarray], list[str]]:
    """Return each table's binned rows as keys, and a note if the model's bins would not serve."""
    note = []
    if model is not None:
        try:
            packed = [np.packbits(model.encode(rows.frame), axis=1) for rows in tables]
            return [row_keys(bits.T) for bits in packed], []
        except ValueError as error:
            note = [f"The model could not encode every row, so default bins were used: {error}"]
    return [scorer.cells(rows.values) for rows in tables], note


def _downstream_figures(scores: Downstream) -> dict[str, list[Any]]:
    return {
        "downstream": [scores.synthetic, scores.shuffled],
        "downstream_gap": [scores.gap, abs(scores.real - scores.shuffled)],
        "downstream_auc": [scores.synthetic_auc, scores.shuffled_auc],
    }


def _column_table(
    scorer: Scorer, values: np.ndarray, parts: Parts, shuffled: Parts
) -> pd.DataFrame:
    coder = scorer.coder
    table = {
        "kind": coder.kinds,
        "score": parts.columns,
        "shuffled": shuffled.columns,
        "real_missing": np.isnan(coder.real).mean(axis=1),
        "synthetic_missing": np.isnan(values).mean(axis=1),
    }
    return pd.DataFrame(table, pd.Index(coder.names, object, name="column", tupleize_cols=False))


def _pair_table(scorer: Scorer, parts: Parts, shuffled: Parts) -> pd.DataFrame:
    similarity, names = scorer.similarity, np.fromiter(scorer.coder.names, object)
    table = {
        "column_1": names[similarity.pairs[:, 0]],
        "column_2": names[similarity.pairs[:, 1]],
        "measure": np.where(similarity.correlated, "correlation", "contingency"),
        "score": parts.pairs,
        "shuffled": shuffled.pairs,
        "real_correlation": similarity.real_correlations,
        "synthetic_correlation": parts.correlations,
    }
    return pd.DataFrame(table)


def _notes(
    scorer: Scorer,
    figures: dict[str, list[Any]],
    parts: list[Parts],
    columns: pd.DataFrame,
    downstream: Downstream | None,
    held_out: bool,
) -> Iterator[str]:
    """Say what a reader would otherwise get wrong."""
    coder, (sample, shuffled) = scorer.coder, parts
    if coder.identifiers:
        yield f"Left out as identifiers or free text: {listed(coder.identifiers)}."
    if sample.score <= shuffled.score and len(coder.names) > 1:
        yield (
            "The overall score is no better than that of shuffled columns. Those keep the real "
            "extremes, on which the score's bins hang, so read the detection AUC too."
        )
    if len(lost := np.flatnonzero(np.isnan(sample.columns) & ~np.isnan(shuffled.columns))):
        yield (
            "The score overlooks columns that have no usable synthetic value: "
            f"{listed(coder.names[index] for index in lost)}."
        )
    gaps = (columns["synthetic_missing"] - columns["real_missing"]).abs()
    if (gaps > 0.1).any():
        yield (
            "Column shapes overlook missing and unreadable values, whose share is over 10 points "
            f"off in {listed(columns.index[gaps > 0.1])}."
        )
    if count := (np.isnan(sample.pairs) & ~np.isnan(shuffled.pairs)).sum():
        yield (
            f"The score overlooks {count} of {len(sample.pairs)} pairs, because a synthetic "
            "column is constant or empty."
        )
    if "detection_auc" not in figures:
        yield f"Detection needs at least {FEWEST_ROWS} real and {FEWEST_ROWS} synthetic rows."
    if "joint_tv" not in figures:
        yield "No joint total variation: the table has too many cells for its rows."
    if downstream:
        source = "held-out rows" if held_out else "real rows that the generator has seen"
        count = downstream.test_rows
        yield f"Predictions of {downstream.target!r} were tested on {count:,} {source}."
    if not held_out:
        yield "Without holdout=, a generator that copies its training rows scores perfectly."
