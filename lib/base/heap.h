/* A binary heap of pointers, in an array that the caller owns. */
#ifndef LATTICE_BASE_HEAP_H
#define LATTICE_BASE_HEAP_H

#include <stdbool.h>
#include <stddef.h>

struct lattice__heap {
    void **items; /* The first comes before all the others. */
    size_t count;
    bool (*comes_before)(const void *a, const void *b);
};

/* Makes a heap of items in any order, in linear time. */
void lattice__heap_arrange(struct lattice__heap *heap);
/* Removes and returns the first item of a heap that is not empty. */
void *lattice__heap_pop(struct lattice__heap *heap);
/* Restores the order after the first item has changed. */
void lattice__heap_demote_first(struct lattice__heap *heap);

#endif
