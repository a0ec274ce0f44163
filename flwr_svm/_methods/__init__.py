"""The training methods. Each folder has a server half and a site half."""
