"""How a batch's numbers lie in memory, and the products and kernels that work on them."""
