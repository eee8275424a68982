"""Linear models fitted by Newton and quasi-Newton steps that each cost one pass."""
