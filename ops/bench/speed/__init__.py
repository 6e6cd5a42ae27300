"""The systems that `make bench` compares, and the work that it gives them."""
