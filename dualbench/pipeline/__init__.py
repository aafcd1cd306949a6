"""The solve pipeline: compile a problem once, choose a method, solve and certify."""
