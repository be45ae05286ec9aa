"""GDMix: a global logistic model, and a small one for each entity, fitted by coordinate descent."""
