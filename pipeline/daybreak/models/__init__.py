"""The kinds of model, and the table by which the pipeline finds them."""
