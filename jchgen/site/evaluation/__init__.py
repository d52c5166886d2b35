"""Metrics, baselines and the scoring of site runs."""
