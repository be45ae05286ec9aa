"""The user's own Keras model."""
