"""Errors, settings, safe writes, the console and devices: what every other package needs."""
