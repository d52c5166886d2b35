"""Whether generated channels help: CSI compression and beam alignment, trained on rival data."""
