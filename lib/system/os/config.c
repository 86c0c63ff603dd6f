#include "system/os/config.h"

#include "system/os/file.h"

enum {
    LARGEST_CONFIG_BYTES = 1 << 20
};

lattice_status lattice__config_load(const struct lattice__settings *settings, const char *path,
                                    const char *const *assignments, lattice_error *error)
{
    if (path) {
        OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
        TRY(lattice__file_read(path, LARGEST_CONFIG_BYTES, &text, error));
        TRY(lattice__settings_read(settings, text.data, text.size, path, error));
    }
    for (; assignments && *assignments; assignments++)
        TRY(lattice__settings_assign(settings, *assignments, error));
    return LATTICE_OK;
}
