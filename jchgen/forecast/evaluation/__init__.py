"""Metrics, baselines and the scoring of predictors."""
