#include "system/domains/place.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

struct lattice__path lattice__hub_path(const char *directory, uint32_t vni)
{
    char name[16];
    snprintf(name, sizeof(name), "%u", vni);
    return lattice__path_join(directory, name);
}

struct lattice__path lattice__seat_path(const char *directory, const char *node,
                                        const struct lattice__seat *seat)
{
    char name[PATH_MAX];
    snprintf(name, sizeof(name), "%u/%s.%" PRIu64 ".%u", seat->vni, node, seat->allocation,
             seat->attempt);
    return lattice__path_join(directory, name);
}

bool lattice__seat_parse(const char *name, const char *node, struct lattice__seat *seat)
{
    if (!lattice__text_starts_with(name, node))
        return false;
    const char *cursor = name + strlen(node);
    uint64_t attempt;
    if (*cursor++ != '.' || !lattice__text_scan_number(&cursor, &seat->allocation) ||
        *cursor++ != '.' || !lattice__text_to_number(cursor, &attempt))
        return false;
    seat->attempt = (uint32_t)attempt;
    return true;
}
