"""Networks from (image [batch, height, width, planes], times, condition) to an image.

Each file has a frozen dataclass of settings whose `build` gives the Flax module. Parameters and
outputs are float32; `dtype` is the type of the products in between.
"""

# Positions reach a site network as if in metres on the paper's site, which is this wide.
SITE_WIDTH = 200.0
