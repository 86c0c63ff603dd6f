#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CACHED_BYTES = 1024
};

void *lattice__calloc(size_t count, size_t size)
{
    /* glibc's calloc() passes by its cache of small blocks, and compilers turn memset() back into
     * it. */
    if (count == 1 && size <= CACHED_BYTES) {
        void *memory = malloc(size ? size : 1);
        if (memory)
            explicit_bzero(memory, size);
        return memory;
    }
    return count && size ? calloc(count, size) : calloc(1, 1);
}

void *lattice__realloc(void *memory, size_t count, size_t size)
{
    size_t total;
    if (__builtin_mul_overflow(count, size, &total))
        return NULL;
    return realloc(memory, total ? total : 1);
}

void lattice_free(void *memory)
{
    free(memory);
}

void *lattice__memdup(const void *bytes, size_t size)
{
    char *copy = lattice__realloc(NULL, size + 1, 1);
    if (!copy)
        return NULL;
    if (size)
        memcpy(copy, bytes, size);
    copy[size] = '\0';
    return copy;
}

char *lattice__strdup(const char *text)
{
    return lattice__memdup(text, strlen(text));
}

char *lattice__format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : lattice__realloc(NULL, (size_t)length + 1, 1);
    if (!text)
        return NULL;
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

bool lattice__reserve(void *items_address, size_t *capacity, size_t needed, size_t item_size)
{
    if (needed <= *capacity)
        return true;
    size_t grown = GREATER(needed, GREATER(*capacity * 2, 4));
    void *items;
    memcpy(&items, items_address, sizeof(items));
    items = lattice__realloc(items, grown, item_size);
    if (!items)
        return false;
    memcpy(items_address, &items, sizeof(items));
    *capacity = grown;
    return true;
}
