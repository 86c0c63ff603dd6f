/* S3's answers, read by an expat that is opened on first use. */
#ifndef LATTICE_SYSTEM_S3_XML_H
#define LATTICE_SYSTEM_S3_XML_H

#include <stddef.h>

#include <lattice/error.h>

#include "base/arena.h"

struct lattice__xml_element {
    const char *name;
    char *text; /* Empty if it has children. */
    struct lattice__xml_element *parent, *first_child, *next;
};

struct lattice__xml_reader;
lattice_status lattice__xml_reader_new(struct lattice__xml_reader **out, lattice_error *error);
/* Release the reader with lattice_free(). Reading fails with CORRUPT, also for a DOCTYPE. */
lattice_status lattice__xml_read(const struct lattice__xml_reader *reader, const char *text,
                                 size_t size, struct lattice__arena *arena,
                                 struct lattice__xml_element **root, lattice_error *error);
/* The text of the first child with that name; empty if there is none, or `parent` is NULL. */
const char *lattice__xml_get(const struct lattice__xml_element *parent, const char *name);

#endif
