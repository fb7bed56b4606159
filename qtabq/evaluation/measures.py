"""Every measure of one synthetic table, each beside what shuffled columns get."""

from collections.abc import Hashable, Iterator
from typing import Any, overload

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState, random_generator
from qtabq.database import Database
from qtabq.display.provenance import describe_provenance
from qtabq.evaluation.databases.report import DatabaseReport, compare_databases
from qtabq.evaluation.report import Report
from qtabq.evaluation.scores.associations import Associations
from qtabq.evaluation.scores.detection import FEWEST_ROWS, detect
from qtabq.evaluation.scores.downstream import Downstream, Task
from qtabq.evaluation.scores.histories import compare_histories
from qtabq.evaluation.scores.nearness import nearer_share
from qtabq.evaluation.scores.regression import compare_coefficients
from qtabq.evaluation.scores.rules import compare_rules
from qtabq.evaluation.scores.similarity import Parts, Scorer, overlap, shared_mass
from qtabq.evaluation.tables import Comparison, Rows, quoted, row_keys, shuffle_columns
from qtabq.table.frames import TableLike
from qtabq.table.specs import SubjectSpec

_MANY_REBINNED = 0.5  # of a column's values; its pairs then tell more of its range than of them
_MISSING_OFF = 0.1  # over twice the sampling error of a share in 100 rows


@overload
def evaluate(real: Database, synthetic: Database, **options: Any) -> DatabaseReport: ...
@overload
def evaluate(real: TableLike, synthetic: TableLike, **options: Any) -> Report: ...
def evaluate(  # type: ignore[misc]
    real: TableLike,
    synthetic: TableLike,
    *,
    target: Hashable | None = None,
    holdout: TableLike | None = None,
    subject: SubjectSpec = None,
    time: Hashable = None,
    estimator: Any = None,
    model: Any = None,
    random_state: RandomState = 0,
) -> Report | DatabaseReport:
    """Compare a synthetic table with the real one that its generator learnt from.

    Columns of identifiers and free text are left out.

    Parameters
    ----------
    real, synthetic : DataFrame or Database
        The rows that the generator learnt from, and its output. Any generator will do.
        Two databases give a `DatabaseReport`.
    target : column name, optional
        A column to predict from the others. It adds the downstream score and the regression.
    holdout : DataFrame, optional
        Real rows that the generator never saw. Detection and the downstream score are tested on
        them, and they give ``nearer_to_training``.
    subject : column name, list of names or False, optional
        The columns that say whose row it is. Every split keeps a subject's rows together. The
        default is the model's ``subject``, or else to detect them. With False there are none.
    time : column name, optional
        The column that orders each subject's rows, for the measures of histories. The default is
        the model's ``time``, or else the order of the rows.
    estimator : scikit-learn estimator, optional
        The predictor of `target`. The default is histogram gradient boosting.
    model : fitted synthesizer, optional
        The fitted generator, for its bins, identifiers, declared rules and training history.
    random_state : int, Generator or None, default 0
        Seeds the shuffling, the splits and the predictors.

    Returns
    -------
    Report
        The measures, each beside what shuffled columns get. It displays itself.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
    >>> real = pd.DataFrame({"x": x, "y": x + noise})
    >>> report = evaluate(real, real.assign(y=noise))
    >>> report.lost_associations[["column_1", "column_2"]].to_numpy().tolist()
    [['x', 'y']]
    """
    if isinstance(real, Database):
        if any(x is not None for x in (target, subject, time, estimator, model)):
            raise ValueError(
                "A database takes only holdout= and random_state=. Evaluate one table."
            )
        return compare_databases(real, synthetic, holdout, random_generator(random_state))
    _check_arguments(target, estimator, model)
    rng = random_generator(random_state)
    tables = Comparison.read(real, synthetic, holdout, subject=subject, time=time, model=model)
    coder, training, held_out = tables.coder, tables.real, tables.holdout
    scorer, task = Scorer(coder), None if target is None else Task(coder, target, estimator)
    # Most measures move with the number of rows, so the baseline has as many as the sample.
    shuffled = shuffle_columns(training.frame, len(tables.synthetic.frame), random_state=rng)
    sample = tables.synthetic_with_subjects()
    rivals = sample, Rows.independent(shuffled, coder.values(shuffled, "real"))

    downstream = task.run(training, *rivals, held_out, rng) if task else None
    parts = [scorer.similarity.parts(rows.values) for rows in rivals]
    (real_cells, *cells), bins_note = _cells(scorer, model, [training, *rivals])
    figures: dict[str, list[Any]] = {
        "score": [part.score for part in parts],
        "column_shapes": [part.column_shapes for part in parts],
        "pair_trends": [part.pair_trends for part in parts],
        "detection_auc": [detect(held_out or training, rows, coder, rng) for rows in rivals],
    }
    # Where most real rows are alone in their cell, even fresh real rows would score near 1.
    if pd.Index(real_cells).duplicated(keep=False).mean() >= 0.5:
        figures["joint_tv"] = [1 - shared_mass(real_cells, keys) for keys in cells]
    real_associations = Associations(coder, training, rng)
    associations = [real_associations.table(rows) for rows in rivals]
    if len(associations[0]):
        figures["associations_lost"] = [table["lost"].mean() for table in associations]
    figures |= _downstream_figures(downstream) if downstream else {}
    real_keys = row_keys(coder.real)
    figures["overlap"] = [overlap(real_keys, row_keys(rows.values)) for rows in rivals]
    figures["overlap_binned"] = [overlap(real_cells, keys) for keys in cells]
    if held_out:
        figures["nearer_to_training"] = [
            nearer_share(training, held_out, rows.values, coder.categorical, rng) for rows in rivals
        ]
    figures = {name: pair for name, pair in figures.items() if pair[0] is not None}

    columns = _column_table(scorer, sample.values, *parts)
    rebinned = scorer.similarity.rebinned(sample.values)
    compared = {"real": training, "synthetic": sample, "shuffled": rivals[1]}
    histories = compare_histories(tables, sample, rng) if tables.has_histories else None
    notes = _notes(tables, figures, parts, columns, downstream, rebinned)
    return Report(
        summary=pd.DataFrame.from_dict(figures, "index", float, ["synthetic", "shuffled"]),
        columns=columns,
        pairs=_pair_table(scorer, *parts),
        associations=associations[0],
        rules=compare_rules(coder, compared, getattr(model, "rules", None)),
        downstream=downstream,
        regression=compare_coefficients(coder, target, training, sample, rng) if task else None,
        identifiers=tuple(coder.identifiers),
        notes=(*(histories.notes() if histories else ()), *notes, *bins_note),
        history=getattr(model, "history_", None),
        histories=histories,
        _tables=tables,
    )


def _check_arguments(target: Hashable | None, estimator: Any, model: Any) -> None:
    if estimator is not None and target is None:
        raise ValueError("An estimator needs a column to predict. Pass target= too.")
    if model is not None and not (hasattr(model, "encode") or hasattr(model, "extend")):
        raise TypeError(
            f"model must be a fitted qtabq synthesizer, not a {type(model).__name__}. "
            "A predictor of the target goes in estimator=."
        )
    if model is not None and not hasattr(model, "schema_"):
        raise ValueError("The model is not fitted. Call its fit method first.")


def _cells(scorer: Scorer, model: Any, tables: list[Rows]) -> tuple[list[np.ndarray], list[str]]:
    """Return each table's binned rows as keys, and a note if the model's bins would not serve."""
    note = []
    if hasattr(model, "encode"):
        try:
            packed = [np.packbits(model.encode(rows.frame), axis=1) for rows in tables]
            return [row_keys(bits.T) for bits in packed], []
        except ValueError:  # usual with `epsilon`, as a private model drops rare values
            note = ["The model could not encode every row, so default bins were used."]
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
    tables: Comparison,
    figures: dict[str, list[Any]],
    parts: list[Parts],
    columns: pd.DataFrame,
    downstream: Downstream | None,
    rebinned: np.ndarray,
) -> Iterator[str]:
    """Say what a reader would otherwise get wrong."""
    coder, (sample, shuffled) = tables.coder, parts
    yield from _origin(tables.synthetic.frame.attrs)
    if coder.identifiers:
        yield f"Left out as identifiers or free text: {quoted(coder.identifiers)}."
    if sample.score <= shuffled.score and len(coder.names) > 1:
        yield (
            "The overall score is no better than that of shuffled columns. It favours them, as "
            "they hold the real values themselves, so read the detection AUC too."
        )
    if len(moved := np.flatnonzero(rebinned > _MANY_REBINNED)):
        yield (
            "Pairs of a number and a label can score low in spite of a well-kept relation: each "
            "table is binned on its own range, and the ranges differ in "
            f"{quoted(coder.names[index] for index in moved)}."
        )
    if len(lost := np.flatnonzero(np.isnan(sample.columns) & ~np.isnan(shuffled.columns))):
        yield (
            "The score overlooks columns that have no usable synthetic value: "
            f"{quoted(coder.names[index] for index in lost)}."
        )
    if (off := (columns["synthetic_missing"] - columns["real_missing"]).abs() > _MISSING_OFF).any():
        yield (
            "Column shapes overlook missing and unreadable values, whose share is over "
            f"{100 * _MISSING_OFF:g} points off in {quoted(columns.index[off])}."
        )
    if count := (np.isnan(sample.pairs) & ~np.isnan(shuffled.pairs)).sum():
        yield (
            f"The score overlooks {count} of {len(sample.pairs)} pairs, because a synthetic "
            "column is constant or empty."
        )
    if "detection_auc" not in figures:
        yield f"Detection needs at least {FEWEST_ROWS} real and {FEWEST_ROWS} synthetic rows."
    if "joint_tv" not in figures:
        yield "No joint total variation: there are too few rows for so many combinations."
    if downstream:
        source = "held-out rows" if tables.holdout else "real rows that the generator has seen"
        count = downstream.test_rows
        yield f"Predictions of {downstream.target!r} were tested on {count:,} {source}."
    if tables.real.has_repeats:
        yield (
            f"The real rows belong to {tables.real.subject_count:,} subjects. Splits and standard "
            "errors go by subject."
        )
    if tables.has_histories and tables.time is None:
        yield "Each subject's rows were taken in the table's order. Pass time= to sort them."
    if count := tables.trained_on.sum():
        yield (
            f"{count:,} held-out rows belong to subjects that the generator was trained on, so "
            "copying can go unseen. Split the table with qtabq.split_holdout."
        )
    if not tables.holdout:
        yield "Without a holdout, a generator that copies its training rows scores perfectly."


def _origin(attrs: dict[Hashable, Any]) -> Iterator[str]:
    """Say how much of the rows a device's shots are to be credited with."""
    if "circuit_bits" in attrs:
        yield (
            "These rows come from shots, of which {valid_share:.0%} were valid; repaired: "
            "{repaired_share:.0%}, restored: {restored_share:.0%}. The circuit supplies "
            "{circuit_bits:.1f} bits of each row, and decoding draws {decoded_bits:.1f} more."
        ).format_map(attrs)
    elif "backend" in attrs and "repaired_share" in attrs:
        yield "These histories come from shots; repaired: {repaired_share:.0%}.".format_map(attrs)
    if "repaired_share" in attrs:
        yield from filter(None, [attrs.get("note"), describe_provenance(attrs)])
