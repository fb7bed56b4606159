"""How close a synthetic table is to the real one, and what it gives away."""

from qtabq.evaluation.auditing.audit import audit
from qtabq.evaluation.auditing.report import AuditReport
from qtabq.evaluation.detection import detection_auc
from qtabq.evaluation.downstream import Downstream
from qtabq.evaluation.measures import evaluate
from qtabq.evaluation.nearness import nearer_to_training
from qtabq.evaluation.regression import Regression
from qtabq.evaluation.report import Report
from qtabq.evaluation.scorer import Scorer, joint_total_variation, overall_score
from qtabq.evaluation.splitting import shuffle_columns, split_holdout

__all__ = [
    "AuditReport",
    "Downstream",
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
