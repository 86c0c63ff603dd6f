/* Reads directories. */
#ifndef LATTICE_SYSTEM_OS_LISTING_H
#define LATTICE_SYSTEM_OS_LISTING_H

#include <dirent.h>
#include <string.h>

#include "base/macros.h"

DEFINE_OWNED(DIR, closedir)

/* Skips "." and "..". NULL at the end, for a NULL listing, or with errno set as by readdir(). */
static inline const char *lattice__listing_next(DIR *listing)
{
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry->d_name;
    }
    return NULL;
}

#endif
