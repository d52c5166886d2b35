"""The default site model: it moves the paths of a nearby training user, and fades them afresh."""
