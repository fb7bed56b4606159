"""Fit and score one generator of Table 3. Each fit returns synthetic rows and its own facts."""

import inspect
from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.peers import from_sdv
from qtabq import TabularQGAN
from qtabq.evaluation import Scorer, shuffle_columns
from qtabq.evaluation.scores.downstream import Task
from qtabq.evaluation.scores.similarity import overlap
from qtabq.evaluation.tables import Rows, row_keys
from qtabq.studies.runner.cells import fit_copy
from qtabq.studies.runner.workers import Result
from qtabq.studies.scoring import score_rows

Fitted = tuple[pd.DataFrame, dict]
_SDV_BATCH = 500


def fit_circuit(draft, table: pd.DataFrame, samples: int, seed: int) -> Fitted:
    model = fit_copy(draft, table, seed)
    if isinstance(model, TabularQGAN):
        budget = f"<= {model.epochs_:,} batches of {model.batch_size_:,}"
    else:
        budget = f"{model.restarts} x <= {model.steps:,} L-BFGS steps"
    facts = {"layout": model.ansatz_.layout, "parameters": model.ansatz_.num_angles}
    return model.sample(samples, random_state=seed), facts | {"budget": budget}


def fit_peer(peer: tuple[str, int], table: pd.DataFrame, samples: int, seed: int) -> Fitted:
    name, epochs = peer
    batches = max(len(table) // _SDV_BATCH, 1)
    # SDV trains from the global generators.
    sample = from_sdv(name, epochs=epochs, batch_size=_SDV_BATCH)(table, seed)
    generator = inspect.getclosurevars(sample).nonlocals["model"]._model._generator
    return sample(samples), {
        "parameters": sum(weights.numel() for weights in generator.parameters()),
        "budget": f"{epochs:,} epochs: {epochs * batches:,} batches of {_SDV_BATCH}",
    }


def fit_shuffled(_: None, table: pd.DataFrame, samples: int, seed: int) -> Fitted:
    return shuffle_columns(table, samples, random_state=seed), {"parameters": 0, "budget": "none"}


def measure(
    fit: Callable[[pd.DataFrame, int, int], Fitted],
    table: pd.DataFrame,
    samples: int,
    seed: int,
    predictor: str | None,
) -> Result:
    """Score one fit. Without a `predictor` there is no downstream score."""
    rows, facts = fit(table, samples, seed)
    scorer = Scorer(table)
    values = scorer.coder.values(rows, "synthetic")
    scores = score_rows(scorer, rows)
    scores["overlap"] = overlap(row_keys(scorer.coder.real), row_keys(values))
    if predictor:
        real, synthetic = Rows.independent(table, scorer.coder.real), Rows.independent(rows, values)
        gaps = []
        for target, labelled in zip(scorer.coder.names, scorer.coder.categorical, strict=True):
            task = Task(
                scorer.coder, target, _xgboost(labelled) if predictor == "XGBoost" else None
            )
            # Shuffled columns have their own line here, so the real rows fill their place.
            gaps.append(task.run(real, synthetic, real, None, np.random.default_rng(seed)).gap)
        scores["downstream"] = float(np.mean(gaps))
    return Result([scores | facts])


def _xgboost(labelled: bool):
    """XGBoost at its defaults. Binned rows repeat, so each trains once, weighted by its count."""
    from xgboost import XGBClassifier, XGBRegressor

    class Counted(XGBClassifier if labelled else XGBRegressor):
        def fit(self, X, y):
            counts = pd.DataFrame(np.c_[X, y]).value_counts(sort=False)
            rows = counts.index.to_frame().to_numpy()
            return super().fit(rows[:, :-1], rows[:, -1], sample_weight=counts.to_numpy())

    return Counted(n_jobs=1)
