"""Differential privacy: noisy statistics of a table, and stand-in rows that match them.

Only `curator` holds real rows, and it reads them through `questions` and `cells`. Every other
module works from the curator's noisy answers. OpenDP is imported when a fit needs it.
"""

from qtabq.privacy.report import PrivacyReport, SmallBudgetWarning

__all__ = ["PrivacyReport", "SmallBudgetWarning"]
