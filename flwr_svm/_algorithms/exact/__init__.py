"""The exact method: grow a working set until no row anywhere violates its model.

A row outside the margin has no part in an SVM. So once every row that stayed at its
site lies outside the margin of the pool's model, that model meets the optimality
conditions of the central problem.
"""
