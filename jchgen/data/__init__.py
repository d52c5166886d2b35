"""Datasets: their types, their files, their splits, and the pipeline that feeds training."""
