"""Panels, paths and their response, the paths within a channel, and beamspace."""
