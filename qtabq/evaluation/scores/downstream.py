"""Whether synthetic rows can stand in for real ones when training a predictor."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from qtabq.evaluation.scores import boosting
from qtabq.evaluation.tables import Coder, Rows, in_random_share, quoted, some_rows

MOST_ROWS = 50_000  # of each table, which keeps three fits within seconds
MOST_CLASSES = 100  # boosting grows a tree per class at each step
_MOST_WHOLE_NUMBER_CLASSES = 10  # ratings and codes; more values are taken for a quantity
_TEST_SHARE = 0.25
_FEWEST_ROWS = 8  # leaves the two test rows that R² needs


@dataclass(frozen=True)
class Downstream:
    """One predictor's test scores after training on real, synthetic and shuffled rows.

    Attributes
    ----------
    target : column name
        What was predicted.
    metric : {"accuracy", "R²"}
        What the scores measure.
    held_out : bool
        False if the test rows came from the real table, which the generator has seen.
    test_rows : int
        The number of test rows.
    real, synthetic, shuffled : float
        The score after training on each.
    real_auc, synthetic_auc, shuffled_auc : float or None
        The AUC after training on each, for a target of two classes.
    """

    target: Hashable
    metric: str
    held_out: bool
    test_rows: int
    real: float
    synthetic: float
    shuffled: float
    real_auc: float | None
    synthetic_auc: float | None
    shuffled_auc: float | None

    @property
    def gap(self) -> float:
        """The paper's downstream score: how far the synthetic score is from the real one."""
        return abs(self.real - self.synthetic)


class Task:
    """Predicting one column from the others."""

    def __init__(self, coder: Coder, target: Hashable, estimator: Any) -> None:
        from sklearn.base import is_classifier, is_regressor

        if target in coder.identifiers:
            raise ValueError(f"The target {target!r} holds identifiers. Choose another column.")
        if target not in coder.names:
            raise ValueError(f"There is no column {target!r}. Choose from {quoted(coder.names)}.")
        if len(coder.names) < 2:
            raise ValueError(f"There is no other column to predict {target!r} from.")
        if estimator is not None and (isinstance(estimator, type) or not hasattr(estimator, "fit")):
            raise TypeError(f"estimator must be like LogisticRegression(), not {estimator!r}.")
        self._target, self._estimator = target, estimator
        self._index = coder.names.index(target)
        self._inputs = [name for name in coder.names if name != target]
        self._categorical = np.delete(coder.categorical, self._index)
        self._labelled = bool(coder.categorical[self._index])

        column = coder.real[self._index]
        self._classes = np.unique(column[~np.isnan(column)])
        count = len(self._classes)
        if count < 2:
            raise ValueError(f"The target {target!r} never varies. Choose another column.")
        if estimator is None:
            few = count <= _MOST_WHOLE_NUMBER_CLASSES and not (self._classes % 1).any()
            self._classify = self._labelled or few
        else:
            self._classify = is_classifier(estimator)
            if self._labelled and is_regressor(estimator):
                raise ValueError(f"The target {target!r} holds labels. Pass a classifier.")
        if self._classify and count > MOST_CLASSES:
            raise ValueError(
                f"The target {target!r} has {count} classes; the limit is {MOST_CLASSES}. Group "
                "its labels, or pass a regressor if they are numbers."
            )

    def run(
        self,
        real: Rows,
        synthetic: Rows,
        shuffled: Rows,
        holdout: Rows | None,
        rng: np.random.Generator,
    ) -> Downstream:
        """Train on each table, and test on `holdout` or on a quarter of the real subjects."""
        real = self._usable(real, "real", rng)
        if holdout is None:
            is_test = in_random_share(real.subjects, _TEST_SHARE, rng)
            test, real = real.take(is_test), real.take(~is_test)
        else:
            test = self._usable(holdout, "holdout", rng)
        tables = (
            real,
            self._usable(synthetic, "synthetic", rng),
            self._usable(shuffled, "real", rng),
        )
        seed = int(rng.integers(2**31))
        with boosting.threads(max(len(table.frame) for table in tables)):
            results = [self._score(table, test, len(real.frame), seed) for table in tables]
        scores, aucs = zip(*results, strict=True)
        metric = "accuracy" if self._classify else "R²"
        return Downstream(
            self._target, metric, holdout is not None, len(test.frame), *scores, *aucs
        )

    def _usable(self, table: Rows, role: str, rng: np.random.Generator) -> Rows:
        rows = np.flatnonzero(~np.isnan(table.values[self._index]))
        if len(rows) < _FEWEST_ROWS:
            raise ValueError(
                f"Only {len(rows)} {role} rows have a value for the target {self._target!r}; "
                f"at least {_FEWEST_ROWS} are needed. Pass more rows, or leave out target=."
            )
        return table.take(rows[some_rows(len(rows), MOST_ROWS, rng)])

    def _answers(self, table: Rows) -> np.ndarray:
        column, classes = table.values[self._index], self._classes
        if not self._classify:
            return column
        if self._labelled:
            return np.minimum(column, len(classes))  # all new labels are one class
        return np.searchsorted((classes[1:] + classes[:-1]) / 2, column)

    def _score(self, train: Rows, test: Rows, rows: int, seed: int) -> tuple[float, float | None]:
        from sklearn.metrics import r2_score, roc_auc_score

        truth = self._answers(test)
        if not self._classify:
            model, inputs = self._fit(train, self._answers(train), test, rows, seed)
            return float(r2_score(truth, model.predict(inputs))), None
        seen, answers = np.unique(self._answers(train), return_inverse=True)
        ranked = len(self._classes) == 2 and set(np.unique(truth)) == {0, 1}
        if len(seen) == 1:
            return float(np.mean(truth == seen[0])), 0.5 if ranked else None
        model, inputs = self._fit(train, answers, test, rows, seed)
        accuracy = float(np.mean(seen[np.ravel(model.predict(inputs))] == truth))
        rank = getattr(model, "predict_proba", None) or getattr(model, "decision_function", None)
        if not ranked or rank is None:
            return accuracy, None
        evidence = rank(inputs)
        evidence = evidence if evidence.ndim == 2 else np.c_[-evidence, evidence]
        return accuracy, float(roc_auc_score(truth == seen[0], evidence[:, 0]))

    def _fit(
        self, train: Rows, answers: np.ndarray, test: Rows, rows: int, seed: int
    ) -> tuple[Any, Any]:
        """Return a fitted model and the test rows as it wants them."""
        from sklearn.base import clone
        from sklearn.compose import ColumnTransformer
        from sklearn.pipeline import Pipeline, make_pipeline

        known, unknown = (
            boosting.features(np.delete(table.values, self._index, axis=0), self._categorical)
            for table in (train, test)
        )
        if self._estimator is None:
            model = boosting.booster(
                self._categorical, classify=self._classify, rows=rows, seed=seed
            )
            return boosting.fit(model, known, answers), unknown
        model = clone(self._estimator)
        unseeded = [k for k, v in model.get_params().items() if "random_state" in k and v is None]
        model.set_params(**dict.fromkeys(unseeded, seed))
        if isinstance(model, Pipeline) and isinstance(model[0], ColumnTransformer):
            return model.fit(train.frame[self._inputs], answers), test.frame[self._inputs]
        return make_pipeline(_preparation(self._categorical), model).fit(known, answers), unknown


def _preparation(categorical: np.ndarray) -> Any:
    """What any estimator can take: one-hot labels, and standardised numbers with none missing."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=50)
    return make_column_transformer(
        (one_hot, categorical), (make_pipeline(imputer, StandardScaler()), ~categorical)
    )
