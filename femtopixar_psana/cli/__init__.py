"""The `femtopixar` command."""
