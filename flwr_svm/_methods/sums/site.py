"""The site half: the loss of the server's trial model, and its gradient."""

import numpy as np

from ..._protocol.message import FLOATS, Message, compose, take
from ..._protocol.replies import SumsReply
from ..._svm.expansion import Expansion, hinge
from ..._svm.rows import Rows


def answer(rows: Rows, request: Message) -> SumsReply:
    model = Expansion.from_message(request)
    weights = take(request, "class_weights", FLOATS, len(model.classes))
    loss, gradient = 0.0, np.zeros_like(model.coef)
    if rows:
        # A site that joined late may have a class that the model lacks.
        codes = rows.y.codes_in(model.classes)
        weights = weights[codes] * (codes >= 0)
        for block, terms in model.blocks(rows.X):
            losses, residuals = hinge(terms @ model.coef, codes[block])
            loss += weights[block] @ losses
            gradient -= 2 * terms.T @ (weights[block, None] * residuals)
    return SumsReply(compose(loss=loss, gradient=gradient))
