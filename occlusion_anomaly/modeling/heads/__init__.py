"""Anomaly heads and their losses."""
