"""Post-solve analysis: active set, sensitivity, uniqueness and the decision function."""
