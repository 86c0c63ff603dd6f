#include "core/domains/hosts.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/macros.h"
#include "base/map.h"
#include "base/text.h"

#define BLANKS " \t\r"

enum {
    LONGEST_HOST_NAME = 253
};

struct writer {
    struct lattice__buffer *hosts;
    struct lattice__arena arena;
    struct lattice__map domains, sites; /* The names that each has given out, in lower case. */
    const char *suffix;                 /* Makes a node's name its host's full name. */
};

/* Resolvers ignore case. */
static char *key_of(struct writer *writer, const char *name, size_t size)
{
    char *key = lattice__arena_memdup(&writer->arena, name, size);
    for (size_t i = 0; key && i < size; i++)
        key[i] = (char)tolower((unsigned char)key[i]);
    return key ? key : "";
}

static void note(struct writer *writer, struct lattice__map *names, char *key)
{
    writer->hosts->failed |= !lattice__map_put_name(names, key, key);
}

/* A resolver would give every address that a name has, so the first keeps it. */
static void add_name(struct writer *writer, const PB(DomainPeer) *peer, const char *name)
{
    char *key = name ? key_of(writer, name, strlen(name)) : "";
    if (!*key || lattice__map_get_name(&writer->domains, key))
        return;
    note(writer, &writer->domains, key);
    lattice__buffer_format(writer->hosts, "%s %s\n", lattice__domain_ipv4_text(peer->address).text,
                           name);
}

static void add_node(struct writer *writer, const PB(DomainPeer) *peer)
{
    add_name(writer, peer, peer->node);
    if (*writer->suffix)
        add_name(writer, peer,
                 lattice__arena_format(&writer->arena, "%s%s", peer->node, writer->suffix));
}

static void add_job(struct writer *writer, const PB(DomainPeer) *peer)
{
    char *name =
        lattice__arena_format(&writer->arena, "%s.job-%" PRIu64, peer->node, peer->allocation);
    add_name(writer, peer, name);
    if (name && peer->is_first)
        add_name(writer, peer, name + strlen(peer->node) + 1);
}

static void add_sites_line(struct writer *writer, const char *line)
{
    const char *address = line + strspn(line, BLANKS);
    int address_size = (int)strcspn(address, BLANKS "#\n");
    bool has_name = false;
    size_t size = (size_t)address_size;
    for (const char *name = address; size;) {
        name += size + strspn(name + size, BLANKS);
        size = strcspn(name, BLANKS "#\n");
        char *key = key_of(writer, name, size);
        if (!size || lattice__map_get_name(&writer->domains, key))
            continue;
        note(writer, &writer->sites, key);
        lattice__buffer_format(writer->hosts, "%.*s %.*s", has_name ? 0 : address_size, address,
                               (int)size, name);
        has_name = true;
    }
    if (has_name)
        lattice__buffer_append_text(writer->hosts, "\n");
}

/* Without a dot, it cannot stand in for a host that DNS knows by its full name. */
static bool is_label(const char *name)
{
    size_t size = 0;
    while (isalnum((unsigned char)name[size]) || name[size] == '-' || name[size] == '_')
        size++;
    return size && !name[size] && size <= LONGEST_HOST_NAME;
}

static void add_services(struct writer *writer, const PB(DomainPeer) *peer)
{
    for (size_t i = 0; i < peer->n_services; i++) {
        const char *name = peer->services[i];
        const char *key = key_of(writer, name, strlen(name));
        if (is_label(name) && strcmp(key, "localhost") != 0 &&
            !lattice__map_get_name(&writer->domains, key) &&
            !lattice__map_get_name(&writer->sites, key))
            lattice__buffer_format(writer->hosts, "%s %s\n",
                                   lattice__domain_ipv4_text(peer->address).text, name);
    }
}

void lattice__domain_hosts(const PB(DomainPlan) *plan, const PB(DomainPeer) *self,
                           struct lattice__host_names names, struct lattice__buffer *hosts)
{
    size_t node_size = strlen(self->node);
    bool is_full_name =
        lattice__text_starts_with(names.host_name, self->node) && names.host_name[node_size] == '.';
    struct writer writer = { hosts, .suffix = is_full_name ? names.host_name + node_size : "" };
    add_node(&writer, self);
    for (size_t i = 0; i < plan->n_peers; i++) {
        const PB(DomainPeer) *peer = plan->peers[i];
        if (peer->allocation == self->allocation && peer->attempt == self->attempt &&
            !peer->is_leaving)
            add_node(&writer, peer);
    }
    if (!lattice__text_starts_with(names.host_name, "localhost"))
        add_name(&writer, self, names.host_name);
    for (size_t i = 0; i < plan->n_peers; i++) {
        if (plan->peers[i]->is_leaving)
            continue;
        add_node(&writer, plan->peers[i]);
        add_job(&writer, plan->peers[i]);
    }
    for (const char *line = names.sites; line; line = strchr(line, '\n'))
        add_sites_line(&writer, line += *line == '\n');
    for (size_t i = 0; i < plan->n_peers; i++)
        add_services(&writer, plan->peers[i]);
    hosts->failed |= writer.arena.failed;
    lattice__map_clear(&writer.domains);
    lattice__map_clear(&writer.sites);
    lattice__arena_clear(&writer.arena);
}
