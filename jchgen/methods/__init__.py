"""Generative methods: a loss and a sampler each, pure, and blind to channels and to Flax."""
