"""Decision values from models that were not trained on the row, with no further rows.

The methods that pool rows refit the pool without a fold or a site. A row that never
left its site is no support vector, so leaving it out changes nothing, and the model's
own value stands. "sums" trains the folds' models beside the main one.
"""
