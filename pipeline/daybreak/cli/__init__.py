"""The `daybreak` command."""
