"""How close a synthetic table is to the real one, and what it gives away."""

from qtabq.evaluation.audit.report import AuditReport
from qtabq.evaluation.audit.run import audit
from qtabq.evaluation.measures import evaluate
from qtabq.evaluation.report import Report
from qtabq.evaluation.scores.detection import detection_auc
from qtabq.evaluation.scores.downstream import Downstream
from qtabq.evaluation.scores.histories import HistoryScores
from qtabq.evaluation.scores.nearness import nearer_to_training
from qtabq.evaluation.scores.regression import Regression
from qtabq.evaluation.scores.similarity import Scorer, joint_total_variation, overall_score
from qtabq.evaluation.tables import shuffle_columns, split_holdout

__all__ = [
    "AuditReport",
    "Downstream",
    "HistoryScores",
    "Regression",
    "Report",
    "Scorer",
    "audit",
    "detection_auc",
    "evaluate",
    "joint_total_variation",
    "nearer_to_training",
    "overall_score",
    "shuffle_columns",
    "split_holdout",
]
