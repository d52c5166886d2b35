"""The default site model: a twin of the site, which moves the paths of nearby training users."""
