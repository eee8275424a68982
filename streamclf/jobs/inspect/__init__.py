"""`inspect`: what a fit would make of some data, and the fit that would suit it."""
