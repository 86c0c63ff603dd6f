#include <lattice/hostlist.h>

#include "core/state/apply.h"

lattice_status lattice__node_set_read(struct lattice__node_set *set, const char *hostlist,
                                      lattice_error *error)
{
    size_t count;
    TRY(lattice_hostlist_expand(hostlist, &set->names, &count, error));
    if (!lattice__map_reserve(&set->by_name, count))
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < count; i++) {
        char *name = set->names[i];
        TRY(lattice__name_check("node", name, error));
        if (!lattice__node_set_has(set, name)) {
            lattice__map_put_name(&set->by_name, name, name);
            set->names[set->count++] = name;
        }
    }
    set->names[set->count] = NULL;
    return LATTICE_OK;
}

bool lattice__node_set_has(const struct lattice__node_set *set, const char *name)
{
    return lattice__map_get_name(&set->by_name, name) != NULL;
}

void lattice__node_set_clear(struct lattice__node_set *set)
{
    lattice__map_clear(&set->by_name);
    lattice_free(set->names);
    *set = (struct lattice__node_set){ 0 };
}
