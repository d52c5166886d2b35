"""What every trained model needs to run: batches over devices, and `jax.export`."""
