"""GDMix: a global logistic model, and a small one for each entity. None of this needs TensorFlow."""
