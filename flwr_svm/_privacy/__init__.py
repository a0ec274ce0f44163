"""Differential privacy: the accountant, the mechanism and the ledger."""
