/* Checks of an option's value, for login nodes that have no Python. dynapower/policy/asks.py reads
 * the value in the end, and must accept whatever these do. */
#ifndef DYNAPOWER_VALUES_H
#define DYNAPOWER_VALUES_H

enum { MOST_VALUE_BYTES = 255 };

/* Each gives NULL for a good value, or else words to follow the option's name. */
const char *check_policy(const char *value);
const char *check_slowdown(const char *value);
const char *check_limit(const char *value);
const char *check_clock(const char *value);
const char *check_energy(const char *value);
const char *check_deadline(const char *value);
const char *check_runtime(const char *value);
const char *check_elasticity(const char *value);

#endif
