#include "system/staging/rules.h"

#include <string.h>

#include "base/error.h"
#include "base/text.h"

static bool climbs(const char *path, const char *separators)
{
    for (size_t size; *(path += strspn(path, separators)); path += size) {
        size = strcspn(path, separators);
        if (size == 2 && lattice__text_starts_with(path, ".."))
            return true;
    }
    return false;
}

bool lattice__key_climbs(const char *key)
{
    return climbs(key, "/\\");
}

static bool read_grant(const char *grant, struct lattice__s3_location *folder)
{
    const char *sign = strchr(grant, '=');
    return sign && sign > grant &&
           lattice__s3_location_parse(sign + 1, folder, NULL) == LATTICE_OK &&
           !lattice__key_climbs(folder->key) &&
           lattice__s3_location_join(folder, "", folder, NULL) == LATTICE_OK;
}

lattice_status lattice__grant_check(const char *grant, lattice_error *error)
{
    if (read_grant(grant, &(struct lattice__s3_location){ 0 }))
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_INVALID,
                         "Write TENANT=s3://BUCKET/PREFIX, with * for every tenant.",
                         "\"%.100s\" gives no tenant a place in S3", grant);
}

bool lattice__grant_covers(const char *grant, const char *tenant,
                           const struct lattice__s3_location *location)
{
    size_t size = strlen(tenant);
    bool is_theirs = lattice__text_starts_with(grant, "*=") ||
                     (size && strncmp(grant, tenant, size) == 0 && grant[size] == '=');
    struct lattice__s3_location folder;
    return is_theirs && read_grant(grant, &folder) && !lattice__key_climbs(location->key) &&
           strcmp(folder.bucket, location->bucket) == 0 &&
           lattice__text_starts_with(location->key, folder.key);
}

bool lattice__link_stays_inside(const char *path, const char *target)
{
    if (*target == '/')
        return false;
    /* After a name, which may be another link, ".." could lead anywhere. */
    for (;;) {
        size_t size = strcspn(target, "/");
        if (!size || size > 2 || strspn(target, ".") != size)
            return !climbs(target, "/");
        if (size == 2 && !(path = strchr(path, '/')))
            return false;
        path += size == 2;
        target += size + strspn(target + size, "/");
    }
}
