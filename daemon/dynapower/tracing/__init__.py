"""`dynapower.trace()`: what the probe does, from inside a Python job, on cupti-python."""
