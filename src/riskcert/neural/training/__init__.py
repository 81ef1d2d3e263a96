"""Training priors and posteriors. Nothing here can make a certificate false, only loose."""
