"""CSI prediction: from a noisy history to draws of the frames that follow."""
