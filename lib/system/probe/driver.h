/* NVIDIA's CUDA driver, opened at run time. These are the signatures and numbers of cuda.h, which
 * a build does not need. */
#ifndef LATTICE_SYSTEM_PROBE_DRIVER_H
#define LATTICE_SYSTEM_PROBE_DRIVER_H

#include <stdbool.h>
#include <stddef.h>

#include <lattice/error.h>

enum {
    DRIVER_OUT_OF_MEMORY = 2,
    DRIVER_NOT_READY = 600,
    DRIVER_MULTIPROCESSOR_COUNT = 16,
};

struct lattice__driver {
    int (*init)(unsigned flags);
    int (*get_error_name)(int result, const char **name);
    int (*get_count)(int *count);
    int (*get_device)(int *device, int index);
    int (*get_uuid)(unsigned char uuid[16], int device);
    int (*get_attribute)(int *value, int attribute, int device);
    int (*retain_context)(void **context, int device);
    int (*set_context)(void *context);
    int (*load_module)(void **module, const void *image);
    int (*get_function)(void **function, void *module, const char *name);
    int (*get_memory)(size_t *free_bytes, size_t *total_bytes);
    int (*allocate)(unsigned long long *address, size_t bytes);
    int (*release)(unsigned long long address);
    int (*fill)(unsigned long long address, unsigned word, size_t words);
    int (*copy_out)(void *to, unsigned long long address, size_t bytes);
    int (*launch)(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                  void *stream, void **parameters, void **extra);
    int (*query)(void *stream);
};

/* It stays loaded. Fails with SYSTEM. */
lattice_status lattice__driver_load(struct lattice__driver *driver, lattice_error *error);

/* Whether an error is about the GPU itself, and not its setup, which is the likelier cause until a
 * kernel has been launched. */
bool lattice__driver_blames_gpu(int result, bool has_launched);

#endif
