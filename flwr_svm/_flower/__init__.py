"""The transports over Flower: a strategy for each of its APIs, and the client."""

import logging

# A child of Flower's logger: it prints where Flower does, at a level of its own.
logger = logging.getLogger("flwr.svm")
logger.setLevel(logging.INFO)

# Keys in Flower's `metrics`. An evaluation has no `parameters`, so its arrays go
# there too, numbered after the prefix.
SITE_KEY = "site"
ARRAY_PREFIX = "flwr-svm."
# On the Message API, our messages have the types "train.svm" and "evaluate.svm".
ACTION = "svm"
