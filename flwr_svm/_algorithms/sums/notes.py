"""What the report says when the model may differ from the central one."""

LITTLE = 0.5  # of the kernel


def approximation_notes(explained: float, n_landmarks: int) -> list[str]:
    """Say if the landmarks explain little of the kernel."""
    if explained >= LITTLE:
        return []
    return [
        f"The {n_landmarks:,} landmarks explain only {explained:.0%} of the "
        "kernel, so the model may be less accurate than a central one, even if it "
        "has converged. Raise n_landmarks, lower gamma, try the linear kernel if "
        "there are many features, or use method='exact'."
    ]


def weight_notes(n_capped: int) -> list[str]:
    """Say if the sites lowered any weights."""
    if not n_capped:
        return []
    return [
        f"The sites lowered the weights of {n_capped:,} row(s), which would have "
        "stood out of the noise: each to four times its site's mean weight or, if "
        "that is more, to the site's fifth largest."
    ]
