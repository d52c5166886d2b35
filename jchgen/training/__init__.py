"""The one trainer, and the run folder that it fills."""
