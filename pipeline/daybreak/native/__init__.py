"""TensorFlow operations in C++, for the parts of a training step that its own are slow at on a CPU."""
