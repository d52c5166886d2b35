"""The default predictor: one set of weights for any link and any receiver."""
