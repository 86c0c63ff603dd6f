/* Whichever side lacks a link dials, so one that has moved or lost its data is still found. An
 * address is only a hint: a member is known by its certificate. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "system/quorum/member.h"
#include "system/quorum/peer_message.h"

enum {
    PEER_PROTOCOL_VERSION = 1,
    MOST_LINKS = 64,
    REDIAL_MS = 200,
    SILENT_TIMEOUTS = 3,
    LONGEST_STALL_MS = 60000,
};

void lattice__address_write(char *text, size_t capacity, raft_id id, const char *address)
{
    snprintf(text, capacity, "%llx@%s", id, address);
}

const char *lattice__address_read(const char *text)
{
    const char *mark = strchr(text, '@');
    return mark ? mark + 1 : text;
}

struct lattice__peer_record *lattice__peer_find(const lattice_quorum *quorum, uint32_t id)
{
    LIST_FOR_EACH (peer, &quorum->peers, struct lattice__peer_record, link) {
        if (peer->id == id)
            return peer;
    }
    return NULL;
}

struct lattice__peer_record *lattice__peer_get(lattice_quorum *quorum, uint32_t id)
{
    struct lattice__peer_record *peer = lattice__peer_find(quorum, id);
    if (!peer && (peer = lattice__calloc(1, sizeof(*peer)))) {
        peer->id = id;
        lattice__list_append(&quorum->peers, &peer->link);
    }
    return peer;
}

struct lattice__peer_link *lattice__peers_find_link(const lattice_quorum *quorum, raft_id id)
{
    const struct lattice__peer_record *peer = lattice__peer_find(quorum, member_of(id));
    return peer && peer->current && peer->current->status->raft_id == id ? peer->current : NULL;
}

const PB(PeerStatus) *lattice__quorum_get_peer(const lattice_quorum *quorum, uint32_t id)
{
    const struct lattice__peer_record *peer = lattice__peer_find(quorum, id);
    return peer && peer->current ? peer->current->status : NULL;
}

const char *lattice__quorum_get_host(const lattice_quorum *quorum)
{
    return quorum->options.listen ? quorum->address.host : NULL;
}

const char *lattice_quorum_get_address(const lattice_quorum *quorum)
{
    return quorum->options.listen ? lattice__endpoint_get_authority(&quorum->address) : NULL;
}

static void tell_status(lattice_quorum *quorum, struct lattice__peer_link *only)
{
    PB(PeerStatus) status = PB_INIT(PEER_STATUS);
    status.protocol_version = PEER_PROTOCOL_VERSION;
    status.raft_id = quorum->raft.id;
    status.quorum_id = quorum->replica.quorum_id;
    status.address = (char *)lattice__endpoint_get_authority(&quorum->address);
    status.release = (char *)lattice_version();
    status.applied_index = raft_last_applied(&quorum->raft);
    status.blank = !quorum->replica.quorum_id;
    status.full = quorum->disk.is_full;
    status.stalling = quorum->stall_ms != 0;
    if (quorum->host.describe)
        quorum->host.describe(&status, quorum->options.userdata);
    LIST_FOR_EACH (link, &quorum->links, struct lattice__peer_link, link) {
        if (only ? link == only : link->status != NULL)
            lattice__peer_link_write(link, &PB_TO_PEER(STATUS, .status = &status));
    }
}

void lattice__peers_tell_status(lattice_quorum *quorum)
{
    quorum->told_ms = lattice__pulse_now_ms(quorum);
    quorum->told_blank = !quorum->replica.quorum_id;
    if (quorum->link_count)
        tell_status(quorum, NULL);
}

static void spread_news(lattice_quorum *quorum)
{
    if (quorum->host.on_news && !quorum->is_closing)
        quorum->host.on_news(quorum->options.userdata);
}

static lattice_status check_status(const struct lattice__peer_link *link,
                                   const PB(PeerStatus) *status, lattice_error *error)
{
    const lattice_quorum *quorum = link->quorum;
    uint32_t id = lattice__transport_get_peer(&link->transport)->member_id;
    if (status->protocol_version < PEER_PROTOCOL_VERSION)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "", "its release is too old");
    if (member_of(status->raft_id) != id ||
        (link->status && link->status->raft_id != status->raft_id))
        return lattice__fail(error, LATTICE_ERR_DENIED, "",
                             "it speaks as member %u with the certificate of member %u",
                             member_of(status->raft_id), id);
    if (id == quorum->id || (link->dialled_id && link->dialled_id != id))
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the server there is member %u", id);
    if (status->quorum_id && quorum->replica.quorum_id &&
        status->quorum_id != quorum->replica.quorum_id)
        return lattice__fail(error, LATTICE_ERR_STATE, "",
                             "it holds another cluster's data; to join this one it must start "
                             "empty, without --bootstrap");
    return LATTICE_OK;
}

lattice_status lattice__peers_on_status(struct lattice__peer_link *link,
                                        const PB(PeerStatus) *status, lattice_error *error)
{
    lattice_quorum *quorum = link->quorum;
    TRY(check_status(link, status, error));
    struct lattice__peer_record *peer = lattice__peer_get(quorum, member_of(status->raft_id));
    PB(PeerStatus) *copy = peer ? lattice__message_clone(status) : NULL;
    if (!copy)
        return lattice__fail_nomem(error);
    if (!link->status) {
        if (!peer->current)
            lattice__log(&quorum->replica.log, LATTICE_LOG_INFO, "member %u is connected",
                         peer->id);
        peer->current = link;
        peer->answered_ping = 0;
        peer->is_dialling &= !link->dialled_id;
        *peer->problem = '\0';
        lattice__text_format(peer->address, sizeof(peer->address), "%s", status->address);
        lattice__disk_note_address(quorum, peer->id, peer->address);
    }
    lattice__message_free(link->status);
    link->status = copy;
    lattice__task_defer(&quorum->step, quorum->loop);
    spread_news(quorum);
    return LATTICE_OK;
}

static void note_problem(lattice_quorum *quorum, struct lattice__peer_record *peer,
                         const char *cause)
{
    if (strcmp(peer->problem, cause) != 0)
        lattice__log(&quorum->replica.log, LATTICE_LOG_WARNING, "cannot reach member %u at %s: %s",
                     peer->id, peer->address, cause);
    lattice__text_format(peer->problem, sizeof(peer->problem), "%s", cause);
}

void lattice__peers_drop_link(struct lattice__peer_link *link, const char *cause, bool was_closed)
{
    lattice_quorum *quorum = link->quorum;
    raft_id id = link->status ? link->status->raft_id : 0;
    struct lattice__peer_record *peer =
        lattice__peer_find(quorum, id ? member_of(id) : link->dialled_id);
    lattice_error fault = link->fault;
    bool was_current = peer && peer->current == link;
    if (peer && !id)
        peer->is_dialling = false;
    lattice__peer_link_free(link);

    if (was_current) {
        peer->current = NULL;
        peer->answered_ping = 0;
        LIST_FOR_EACH (other, &quorum->links, struct lattice__peer_link, link) {
            if (other->status && other->status->raft_id == id)
                peer->current = other;
        }
    }
    if (!peer || peer->current)
        return;
    note_problem(quorum, peer, fault.status ? fault.message : cause);
    if (was_current && was_closed)
        lattice__pulse_on_lost(quorum, id);
    if (was_current)
        spread_news(quorum);
}

static void dial(lattice_quorum *quorum, struct lattice__peer_record *peer)
{
    struct lattice__endpoint endpoint;
    peer->dial_ms = lattice__pulse_now_ms(quorum);
    if (lattice__endpoint_parse_tls(peer->address, LATTICE__QUORUM_PORT, &endpoint, NULL) !=
        LATTICE_OK)
        return;
    struct lattice__peer_link *link = lattice__peer_link_new(quorum, -1, &endpoint);
    if (!link)
        return;
    link->dialled_id = peer->id;
    peer->is_dialling = true;
    tell_status(quorum, link);
}

static bool is_wanted(const lattice_quorum *quorum, uint32_t id)
{
    const struct raft_configuration *configuration = &quorum->raft.configuration;
    for (unsigned i = 0; i < configuration->n; i++) {
        if (member_of(configuration->servers[i].id) == id)
            return true;
    }
    return quorum->assignment.id == id;
}

void lattice__peers_tend(lattice_quorum *quorum)
{
    uint64_t now_ms = lattice__pulse_now_ms(quorum);
    LIST_FOR_EACH (link, &quorum->links, struct lattice__peer_link, link) {
        bool is_stalling = link->status && link->status->stalling;
        if (now_ms - link->heard_ms > (is_stalling
                                           ? LONGEST_STALL_MS
                                           : SILENT_TIMEOUTS * quorum->options.election_timeout_ms))
            lattice__peers_drop_link(link, "it does not answer", false);
    }
    const struct raft_configuration *configuration = &quorum->raft.configuration;
    for (unsigned i = configuration->n; i-- > 0;) {
        const struct raft_server *server = &configuration->servers[i];
        struct lattice__peer_record *peer = member_of(server->id) == quorum->id
                                                ? NULL
                                                : lattice__peer_get(quorum, member_of(server->id));
        if (peer && !*peer->address &&
            !lattice__disk_recall_address(quorum, peer->id, peer->address, sizeof(peer->address)))
            lattice__text_format(peer->address, sizeof(peer->address), "%s",
                                 lattice__address_read(server->address));
    }
    LIST_FOR_EACH (peer, &quorum->peers, struct lattice__peer_record, link) {
        if (peer->current || peer->is_dialling)
            continue;
        if (!is_wanted(quorum, peer->id)) {
            lattice__list_remove(&peer->link);
            lattice_free(peer);
        } else if (now_ms - peer->dial_ms >= REDIAL_MS) {
            dial(quorum, peer);
        }
    }
}

/* Strangers that never finish a handshake must not keep a member out. */
static void accept_link(struct lattice__listener *listener, int fd)
{
    lattice_quorum *quorum = listener->userdata;
    LIST_FOR_EACH (oldest, &quorum->links, struct lattice__peer_link, link) {
        if (quorum->link_count >= MOST_LINKS && !oldest->status && !oldest->dialled_id)
            lattice__peer_link_free(oldest);
    }
    struct lattice__peer_link *link = lattice__peer_link_new(quorum, fd, NULL);
    if (link)
        tell_status(quorum, link);
}

/* Connections wait until libraft has started. */
static bool has_room(struct lattice__listener *listener)
{
    const lattice_quorum *quorum = listener->userdata;
    return quorum->deliver != NULL;
}

static lattice_status settle_address(lattice_quorum *quorum, lattice_error *error)
{
    const struct lattice__endpoint *bound = &quorum->listener.endpoint;
    char host[sizeof(bound->host)] = "";
    const char *given = quorum->options.advertise;
    if (!given && !lattice__endpoint_is_wildcard(bound)) {
        quorum->address = *bound;
        return LATTICE_OK;
    }
    if (!given && gethostname(host, sizeof(host) - 1) != 0)
        return lattice__fail_errno(error, errno, "Set `advertise`.",
                                   "cannot tell this host's name");
    return lattice__endpoint_parse_tls(given ? given : host, bound->port, &quorum->address, error);
}

lattice_status lattice__peers_open(lattice_quorum *quorum, lattice_error *error)
{
    struct lattice__endpoint endpoint;
    TRY(lattice__endpoint_parse_tls(quorum->options.listen, LATTICE__QUORUM_PORT, &endpoint,
                                    error));
    quorum->listener = (struct lattice__listener){ accept_link, has_room, quorum };
    TRY(lattice__listener_open(&quorum->listener, quorum->host.network, &endpoint, error));
    return settle_address(quorum, error);
}

void lattice__peers_close(lattice_quorum *quorum)
{
    lattice__listener_close(&quorum->listener);
    LIST_FOR_EACH (link, &quorum->links, struct lattice__peer_link, link)
        lattice__peer_link_free(link);
    LIST_FOR_EACH (peer, &quorum->peers, struct lattice__peer_record, link) {
        lattice__list_remove(&peer->link);
        lattice_free(peer);
    }
}
