"""What the models of both tasks share: loading, batches over devices, and `jax.export`."""
