#include "core/domains/scripts.h"

#include <arpa/inet.h>
#include <string.h>

#include "base/text.h"

bool lattice__is_ip_address(const char *text)
{
    struct in6_addr address;
    return inet_pton(strchr(text, ':') ? AF_INET6 : AF_INET, text, &address) == 1;
}

bool lattice__is_ipv4_network(const char *text)
{
    char start[INET_ADDRSTRLEN] = "";
    size_t size = strcspn(text, "/");
    uint64_t bits = 32;
    uint8_t bytes[4];
    if (size >= sizeof(start) || inet_pton(AF_INET, memcpy(start, text, size), bytes) != 1)
        return false;
    const char *length = text + size + 1;
    /* To `ip`, a leading zero means octal. */
    if (text[size] &&
        (!lattice__text_to_number(length, &bits) || bits > 32 || (*length == '0' && length[1])))
        return false;
    for (uint64_t bit = bits; bit < 32; bit++) {
        if (bytes[bit / 8] & 0x80 >> bit % 8)
            return false;
    }
    return true;
}

bool lattice__is_loopback_address(const char *text)
{
    return lattice__text_starts_with(text, "127.") || strcmp(text, "::1") == 0;
}

void lattice__peer_changes_clear(struct lattice__peer_changes *changes)
{
    lattice__buffer_clear(&changes->neighbours);
    lattice__buffer_clear(&changes->tunnels);
}

/* Empty unless a tunnel leads to it. */
static const char *far_end(const PB(DomainPeer) *peer, const char *own_address)
{
    const char *address = peer ? peer->node_address : "";
    bool is_far = lattice__is_ip_address(address) && strcmp(address, own_address) != 0 &&
                  !lattice__is_loopback_address(address) &&
                  !lattice__is_loopback_address(own_address) &&
                  !strchr(address, ':') == !strchr(own_address, ':');
    return is_far ? address : "";
}

void lattice__peer_changes(const PB(DomainPlan) *before, PB(DomainPlan) *after,
                           const char *own_address, struct lattice__peer_changes *removals,
                           struct lattice__peer_changes *additions)
{
    for (size_t i = 0; i < after->n_peers; i++) {
        PB(DomainPeer) *peer = after->peers[i];
        const PB(DomainPeer) *old = lattice__domain_peer(before, peer->address);
        if (!*peer->node_address && old && strcmp(old->node, peer->node) == 0)
            peer->node_address = old->node_address;
        const char *end = far_end(peer, own_address);
        if (!*end || strcmp(end, far_end(old, own_address)) == 0)
            continue;
        struct lattice__address_text mac = lattice__domain_mac_text(after, peer->address);
        lattice__buffer_format(&additions->tunnels,
                               "fdb replace %s dev " LATTICE__TUNNEL_LINK " dst %s permanent\n",
                               mac.text, end);
        lattice__buffer_format(&additions->neighbours,
                               "neighbour replace %s lladdr %s dev " LATTICE__TUNNEL_LINK
                               " nud permanent\n",
                               lattice__domain_ipv4_text(peer->address).text, mac.text);
    }
    for (size_t i = 0; i < before->n_peers; i++) {
        uint32_t address = before->peers[i]->address;
        if (!*far_end(before->peers[i], own_address) ||
            *far_end(lattice__domain_peer(after, address), own_address))
            continue;
        lattice__buffer_format(&removals->tunnels, "fdb delete %s dev " LATTICE__TUNNEL_LINK "\n",
                               lattice__domain_mac_text(before, address).text);
        lattice__buffer_format(&removals->neighbours,
                               "neighbour delete %s dev " LATTICE__TUNNEL_LINK "\n",
                               lattice__domain_ipv4_text(address).text);
    }
}

#define FROM_HUBS "iifname \"" LATTICE__EGRESS_LINK "*\""
#define TO_HUBS "oifname \"" LATTICE__EGRESS_LINK "*\""

void lattice__node_rules(unsigned vxlan_port, const char *const *egress,
                         struct lattice__buffer *rules)
{
    lattice__buffer_format(rules,
                           "add table inet " LATTICE__RULES_TABLE "\n"
                           "delete table inet " LATTICE__RULES_TABLE "\n"
                           "table inet " LATTICE__RULES_TABLE " {\n"
                           "  chain input {\n"
                           "    type filter hook input priority filter - 10\n"
                           "    udp dport %u udp sport >= %d drop\n"
                           "    " FROM_HUBS " reject\n"
                           "  }\n"
                           "  chain forward {\n"
                           "    type filter hook forward priority filter - 10\n"
                           "    " FROM_HUBS " " TO_HUBS " drop\n"
                           "    " FROM_HUBS " udp dport %u drop\n",
                           vxlan_port, LATTICE__FIRST_USERS_PORT, vxlan_port);
    for (const char *const *each = egress; each && *each; each++)
        lattice__buffer_format(rules, "    " FROM_HUBS " ip daddr %s accept\n", *each);
    lattice__buffer_append_text(rules, "    " FROM_HUBS " reject\n");
    /* Tracking connections has a cost, which a node with no way out is spared. */
    bool has_egress = egress && *egress;
    if (has_egress)
        lattice__buffer_append_text(rules, "    " TO_HUBS " ct state established,related accept\n");
    lattice__buffer_append_text(rules, "    " TO_HUBS " drop\n  }\n");
    if (has_egress)
        lattice__buffer_append_text(rules, "  chain postrouting {\n"
                                           "    type nat hook postrouting priority srcnat\n"
                                           "    " FROM_HUBS " masquerade\n"
                                           "  }\n");
    lattice__buffer_append_text(rules, "}\n");
}
