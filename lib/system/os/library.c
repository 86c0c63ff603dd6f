#include "system/os/library.h"

#include <dlfcn.h>
#include <string.h>

#include "base/error.h"

lattice_status lattice__library_load(const struct lattice__library *library, void *functions,
                                     lattice_error *error)
{
    void *handle =
        dlopen(library->file, RTLD_NOW | RTLD_NODELETE | (library->is_global ? RTLD_GLOBAL : 0));
    bool is_whole = handle != NULL;
    for (size_t i = 0; is_whole && i < library->symbol_count; i++) {
        const struct lattice__symbol *symbol = &library->symbols[i];
        void *found = dlsym(handle, symbol->name);
        memcpy((char *)functions + symbol->offset, &found, sizeof(found));
        is_whole = found || symbol->is_optional;
    }
    if (!is_whole)
        lattice__describe(error, LATTICE_ERR_SYSTEM, library->hint, "%s: %s", library->failure,
                          dlerror());
    if (handle)
        dlclose(handle);
    return is_whole ? LATTICE_OK : LATTICE_ERR_SYSTEM;
}
