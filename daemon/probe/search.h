/* Looks for a libcupti file, for a program that has loaded none. */
#ifndef DYNAPOWER_SEARCH_H
#define DYNAPOWER_SEARCH_H

#include <stdbool.h>

/* Offers each file that is no newer than the driver, best first, until `settles` returns true. */
void search_for_cupti(int driver_version,
                      bool (*settles)(const char *path, bool is_in_jobs_wheels));

#endif
