/* Questions to the dynamic loader, and two edits to its tables. No code is ever rewritten. */
#ifndef DYNAPOWER_LOADER_H
#define DYNAPOWER_LOADER_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

/* Counts the loaded files whose names start so. `first`, unless NULL, gets the first one's path. */
size_t loader_count(const char *prefix, char first[PATH_MAX]);

/* The loader no longer offers this library to whoever asks for its soname. It searches for a file
 * as if none were loaded, and shares this one only if it finds the very same file. */
bool loader_hide(void *library);

struct redirection {
    const char *name;
    void *replacement;
    /* Filled in. `original` is NULL if the library lacks the function. */
    void *original;
    bool is_imported;
};

/* Sends everyone else's calls to the replacements: linked ones, and those that dlsym gives from
 * now on. A pointer that dlsym gave earlier is out of reach. False if any edit was refused. */
bool loader_redirect(void *library, struct redirection *each, size_t count);

#endif
