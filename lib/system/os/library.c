#include "system/os/library.h"

#include <dlfcn.h>
#include <string.h>

#include "base/error.h"

lattice_status lattice__library_load(const struct lattice__library *library, void *functions,
                                     lattice_error *error)
{
    void *handle =
        dlopen(library->file, RTLD_NOW | RTLD_NODELETE | (library->is_global ? RTLD_GLOBAL : 0));
    if (!handle)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, library->hint, "%s: %s", library->failure,
                             dlerror());
    const char *missing = NULL;
    for (size_t i = 0; !missing && i < library->symbol_count; i++) {
        const struct lattice__symbol *symbol = &library->symbols[i];
        void *found = dlsym(handle, symbol->name);
        memcpy((char *)functions + symbol->offset, &found, sizeof(found));
        missing = found || symbol->is_optional ? NULL : symbol->name;
    }
    dlclose(handle);
    if (missing)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, library->hint, "%s: %s lacks %s",
                             library->failure, library->file, missing);
    return LATTICE_OK;
}
