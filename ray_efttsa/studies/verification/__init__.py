"""The theorems and the slides' exponents, checked on the product's own agents and coordinator."""
