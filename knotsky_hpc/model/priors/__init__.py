"""Resolution of the priors from their defaults and the user's settings, and properties of the resolved priors."""
