"""Channels from Sionna, which no other package imports."""
