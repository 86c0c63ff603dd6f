/* What each port is for. */
#include <string.h>

#include "base/text.h"
#include "core/nic/snapshot.h"

/* '*' stands for any text, and '?' for one byte. */
static bool matches(const char *pattern, const char *text)
{
    const char *after_star = NULL, *retry = NULL;
    while (*text) {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = text;
        } else if (*pattern == '?' || *pattern == *text) {
            pattern++;
            text++;
        } else if (after_star) {
            pattern = after_star;
            text = ++retry;
        } else {
            return false;
        }
    }
    return !pattern[strspn(pattern, "*")];
}

static bool names(const char *pattern, const struct lattice__nic_place *place)
{
    char port[sizeof(place->device) + 12];
    lattice__text_format(port, sizeof(port), "%s/%u", place->device, place->number);
    return matches(pattern, strchr(pattern, '/') ? port : place->device) ||
           (place->interface[0] && matches(pattern, place->interface)) ||
           (place->address[0] && matches(pattern, place->address));
}

bool lattice__nic_assign_configured_role(const struct lattice__nic_settings *settings,
                                         struct lattice__nic_place *place)
{
    for (size_t role = 0; role < LATTICE__NIC_ROLE_COUNT; role++) {
        for (size_t i = 0; i < settings->patterns[role].count; i++) {
            if (names(settings->patterns[role].items[i].text, place)) {
                place->role = (enum lattice__nic_role)role;
                place->role_is_configured = true;
                return true;
            }
        }
    }
    return false;
}

static bool is_apart_from_work(const struct lattice__nic_place *place)
{
    return place->has_default_route || place->far_from_gpus;
}

void lattice__nic_assign_roles(const struct lattice__nic_settings *settings,
                               struct lattice__nic_reading *readings, size_t count)
{
    bool any_beside_gpu = false, other_infiniband = false;
    for (size_t i = 0; i < count; i++) {
        const struct lattice__nic_place *place = &readings[i].place;
        any_beside_gpu |= place->rdma && place->beside_gpu && !is_apart_from_work(place);
        other_infiniband |= !place->ethernet && !is_apart_from_work(place);
    }
    for (size_t i = 0; i < count; i++) {
        struct lattice__nic_place *place = &readings[i].place;
        if (lattice__nic_assign_configured_role(settings, place))
            continue;
        /* A node's only InfiniBand carries its jobs, whatever else it carries. */
        if (is_apart_from_work(place) && (place->ethernet || other_infiniband))
            place->role = LATTICE__NIC_MANAGEMENT;
        else if (place->beside_gpu || (!place->ethernet && !any_beside_gpu))
            place->role = LATTICE__NIC_COMPUTE;
        else
            place->role = LATTICE__NIC_STORAGE;
        place->role_is_configured = false;
    }
}

bool lattice__nic_share_a_card(const struct lattice__nic_place *a,
                               const struct lattice__nic_place *b)
{
    /* The functions of one card differ only after the dot. */
    size_t size = strcspn(a->address, ".");
    if (a->address[size] && strchr(a->address, ':'))
        return strncmp(a->address, b->address, size + 1) == 0;
    return strcmp(a->device, b->device) == 0;
}
