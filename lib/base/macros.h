#ifndef LATTICE_BASE_MACROS_H
#define LATTICE_BASE_MACROS_H

#include <stddef.h>

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

/* Returns a failure to the caller. Whoever found it has already described it. */
#define TRY(call)                            \
    do {                                     \
        lattice_status try_status_ = (call); \
        if (try_status_ != LATTICE_OK)       \
            return try_status_;              \
    } while (0)

/* OWNED(f) releases a variable with f when it leaves scope, unless MOVE has taken its value. */
#define OWNED(release) __attribute__((cleanup(release##_at_exit)))
#define MOVE(pointer) lattice__move(&(pointer))
#define DEFINE_OWNED(type, release)                                  \
    static inline void release##_at_exit(__typeof__(type) **pointer) \
    {                                                                \
        if (*pointer)                                                \
            release(*pointer);                                       \
    }

static inline void *lattice__move(void *address)
{
    void *value;
    __builtin_memcpy(&value, address, sizeof(value));
    __builtin_memset(address, 0, sizeof(value));
    return value;
}

#endif
