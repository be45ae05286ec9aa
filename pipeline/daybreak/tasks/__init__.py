"""Tasks: what a label means, how it is learnt and how it is judged."""
