"""The private method: preconditioned gradient descent on clipped sums with noise.

Three steps learn the columns' centres, their spreads and the features' Gram matrix;
each later one follows a gradient.
"""
