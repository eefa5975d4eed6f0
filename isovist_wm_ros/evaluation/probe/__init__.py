"""The linear probe that classifies cities from the temporal latent."""
