"""The classic method: pool every site's support vectors, fit, and send those back."""
