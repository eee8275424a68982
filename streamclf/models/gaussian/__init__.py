"""The Bayes rule with Gaussian densities plugged in, each solved from one pass of moments."""
