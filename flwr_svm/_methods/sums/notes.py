"""What the report says when the landmarks may have cost accuracy."""

# Shares of the kernel: one that earns a warning, and one that better landmarks may
# raise enough to matter.
LITTLE, NOT_ALL = 0.5, 0.95


def approximation_notes(
    explained: float, n_landmarks: int, is_held_back: bool
) -> list[str]:
    """A run is held back if masks would have let it ask for more."""
    notes = []
    if explained < LITTLE:
        notes.append(
            f"The {n_landmarks:,} landmarks explain only {explained:.0%} of the "
            "kernel, so the model may be less accurate than a central SVC, even if it "
            "has converged. Raise n_landmarks, lower gamma, try the linear kernel if "
            "there are many features, or use method='exact'."
        )
    if explained < NOT_ALL and is_held_back:
        notes.append(
            "To protect the rows of the smallest site, this run used fewer or less "
            f"well placed landmarks, which explain {explained:.0%} of the kernel. That "
            "may cost accuracy, and masks (secure_aggregation=True) would gain it back."
        )
    return notes
