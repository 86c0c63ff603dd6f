#ifndef LATTICE_BASE_BASE64_H
#define LATTICE_BASE_BASE64_H

#include "base/buffer.h"

enum lattice__base64_form {
    LATTICE__BASE64_STANDARD,
    LATTICE__BASE64_URL, /* Without padding. */
};

void lattice__base64_encode(const void *bytes, size_t size, enum lattice__base64_form form,
                            struct lattice__buffer *text);
/* Takes either form. False if the text is neither. */
bool lattice__base64_decode(const char *text, size_t size, struct lattice__buffer *bytes);

#endif
