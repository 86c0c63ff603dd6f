#include "system/net/openssl.h"

#include <dlfcn.h>
#include <string.h>

#include "base/error.h"

#define SYMBOL(name) { #name, offsetof(struct lattice__openssl, name) },
static const struct {
    const char *name;
    size_t offset;
} symbols[] = { LATTICE__OPENSSL_FUNCTIONS(SYMBOL) };

lattice_status lattice__openssl_load(struct lattice__openssl *api, lattice_error *error)
{
    void *library =
        dlopen("libssl.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION), RTLD_NOW | RTLD_NODELETE);
    void *found = library;
    for (size_t i = 0; found && i < ARRAY_LENGTH(symbols); i++) {
        found = dlsym(library, symbols[i].name);
        memcpy((char *)api + symbols[i].offset, &found, sizeof(found));
    }
    if (!found)
        lattice__describe(error, LATTICE_ERR_SYSTEM, "Install OpenSSL 3.", "cannot use TLS: %s",
                          dlerror());
    if (library)
        dlclose(library);
    return found ? LATTICE_OK : LATTICE_ERR_SYSTEM;
}
