"""`dynapower doctor`: checks a node, and measures how quickly its GPUs obey a limit."""
