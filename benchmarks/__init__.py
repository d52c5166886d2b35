"""Speed and memory measurements. PyTorch is used here alone, as the peer to compare with."""
