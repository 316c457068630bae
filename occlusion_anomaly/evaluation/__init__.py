"""Matching, metrics and the evaluators. Only the evaluators need Detectron2."""

from typing import TYPE_CHECKING

from ..lazy_imports import lazy_names

if TYPE_CHECKING:
    from .evaluators import AnomalyEvaluator, LocalizationEvaluator

__all__ = ["AnomalyEvaluator", "LocalizationEvaluator"]
__getattr__ = lazy_names(__name__, {".evaluators": ["AnomalyEvaluator", "LocalizationEvaluator"]})
