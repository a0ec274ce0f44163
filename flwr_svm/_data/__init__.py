"""Users' tables: reading them, typing their columns, and turning them into features."""
