"""A strict fake of the few parts of cupti-python that DynaPower uses. It holds no CUPTI."""
