"""Matching, figures and the Detectron2 evaluators."""

from .evaluators import AnomalyEvaluator, LocalizationEvaluator

__all__ = ["AnomalyEvaluator", "LocalizationEvaluator"]
