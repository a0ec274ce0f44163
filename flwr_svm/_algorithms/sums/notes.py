"""What the report says when the landmarks may have cost accuracy."""

LITTLE = 0.5  # of the kernel; less earns a warning
NOT_ALL = 0.95  # Below this, better landmarks may raise it enough to matter.
ROWS_PER_FEATURE = 100  # from which no bias in validation was seen


def approximation_notes(
    explained: float, n_landmarks: int, is_held_back: bool, is_projected: bool
) -> list[str]:
    """Say if the landmarks explain little, or the sites' sizes limited the run."""
    notes = []
    if explained < LITTLE:
        notes.append(
            f"The {n_landmarks:,} landmarks explain only {explained:.0%} of the "
            "kernel, so the model may be less accurate than a central SVC, even if it "
            "has converged. Raise n_landmarks, lower gamma, try the linear kernel if "
            "there are many features, or use method='exact'."
        )
    if is_projected or (explained < NOT_ALL and is_held_back):
        notes.append(
            "To give away less of small sites' rows, this run asked for fewer sums. "
            "That may cost accuracy, which masks (secure aggregation, for three sites "
            "or more) would gain back."
        )
    return notes


def validation_notes(n_rows: int, n_features: int) -> list[str]:
    """For landmarks that were placed by class: each row then has a say in its own."""
    if n_rows >= ROWS_PER_FEATURE * n_features:
        return []
    return [
        "The landmarks were placed by the classes of all rows, held-out ones "
        f"included. With {n_rows:,} rows of {n_features:,} features, that can move the "
        "figures of validation either way, an AUC by 0.1 or more. Report scores on "
        "test rows, or use kernel='linear', which has no landmarks."
    ]
