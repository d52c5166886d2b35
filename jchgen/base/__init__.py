"""Errors, settings, safe file writes and the console: what every other package needs."""
