"""Fixed predictors drawn from a posterior: ensembles, single draws and votes."""
