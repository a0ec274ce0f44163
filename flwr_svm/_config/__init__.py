"""Options, the study file, a site's policy and node config, each declared once."""
