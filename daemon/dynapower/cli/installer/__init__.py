"""`dynapower-install`. It runs from a wheel before anything is installed: no dependencies."""
