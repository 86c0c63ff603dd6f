/* What a port should be like, going by the others of its kind. */
#include <string.h>

#include "core/nic/model.h"

/* Many boards come with Ethernet that can do RDMA, and that nobody has cabled. */
static bool is_peer(const struct port *port, const struct port *other)
{
    return other->reading && port->place.rdma && other->place.rdma &&
           other->place.role == port->place.role && other->place.ethernet == port->place.ethernet &&
           (!port->place.ethernet || strcmp(port->place.model, other->place.model) == 0);
}

static bool is_live_peer(const struct port *port, const struct port *other)
{
    return is_peer(port, other) && other->reading->link != LATTICE__LINK_DOWN;
}

uint32_t lattice__nic_count_live_on_card(const struct lattice__nic_monitor *monitor,
                                         const struct port *port)
{
    uint32_t live = 0;
    for (size_t i = 0; i < monitor->port_count; i++) {
        const struct port *other = &monitor->ports[i];
        live += is_live_peer(port, other) && lattice__nic_share_a_card(&port->place, &other->place);
    }
    return live;
}

bool lattice__nic_card_has_other_use(const struct lattice__nic_monitor *monitor,
                                     const struct port *port)
{
    for (size_t i = 0; i < monitor->port_count; i++) {
        const struct port *other = &monitor->ports[i];
        if (other->reading && other->reading->link == LATTICE__LINK_UP && !is_peer(port, other) &&
            lattice__nic_share_a_card(&port->place, &other->place))
            return true;
    }
    return false;
}

uint32_t lattice__nic_count_live_on_peers(const struct lattice__nic_monitor *monitor,
                                          const struct port *port)
{
    /* A card with N live ports votes N times for N. */
    uint32_t votes[9] = { 0 }, usual = 0, most_cards = 0;
    for (size_t i = 0; i < monitor->port_count; i++) {
        const struct port *other = &monitor->ports[i];
        if (!is_live_peer(port, other) || lattice__nic_share_a_card(&port->place, &other->place))
            continue;
        uint32_t live = lattice__nic_count_live_on_card(monitor, other);
        if (live < ARRAY_LENGTH(votes))
            votes[live]++;
    }
    for (uint32_t live = 1; live < ARRAY_LENGTH(votes); live++) {
        if (votes[live] / live > most_cards) {
            most_cards = votes[live] / live;
            usual = live;
        }
    }
    return usual;
}

static uint64_t rate_if_alike(const struct port *port, const struct port *other)
{
    bool alike = other != port && is_peer(port, other) &&
                 other->reading->link == LATTICE__LINK_UP && port->place.model[0] &&
                 strcmp(port->place.model, other->place.model) == 0;
    return alike ? other->reading->rate_mbps : 0;
}

uint64_t lattice__nic_find_rate_of_peers(const struct lattice__nic_monitor *monitor,
                                         const struct port *port)
{
    /* Boyer and Moore's vote finds the one rate that can have a majority. */
    uint64_t usual = 0;
    size_t lead = 0, voters = 0, votes = 0;
    for (size_t i = 0; i < monitor->port_count; i++) {
        uint64_t rate = rate_if_alike(port, &monitor->ports[i]);
        if (rate == 0)
            continue;
        if (lead == 0)
            usual = rate;
        lead = rate == usual ? lead + 1 : lead - 1;
        voters++;
    }
    for (size_t i = 0; usual && i < monitor->port_count; i++)
        votes += rate_if_alike(port, &monitor->ports[i]) == usual;
    return votes >= 2 && votes * 2 > voters + 1 ? usual : 0;
}
