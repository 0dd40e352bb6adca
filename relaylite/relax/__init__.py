"""The Relax front end."""
