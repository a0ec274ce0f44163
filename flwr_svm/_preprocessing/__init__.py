"""From a table to features: typing its columns, and what the sites agree on."""
