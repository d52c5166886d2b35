"""The release, which the build reads from here and which datasets and runs record."""

VERSION = "0.5.0"
