#include "service/agent/forward/dialling.h"

#include <errno.h>
#include <inttypes.h>

#include "core/domains/plan.h"
#include "service/agent/domains/network.h"
#include "service/agent/services/knock.h"
#include "service/agent/services/services.h"
#include "system/net/socket_owner.h"

/* Where a program may listen, in the order in which they are tried. */
enum {
    ON_SERVICE_ADDRESS,
    ON_LOOPBACK,
    ON_LOOPBACK_V6,
    ON_OWN_ADDRESS,
    PLACE_COUNT,
};

/* Empty if it is none of the job's. */
static const char *host_of(const struct lattice__attempt *attempt, unsigned place, uint16_t port,
                           const char *in_domain)
{
    if (place == ON_SERVICE_ADDRESS)
        return attempt->services ? attempt->services->address : "";
    if (!lattice__ports_include_loopback(attempt, port))
        return "";
    if (place == ON_OWN_ADDRESS)
        return *in_domain ? in_domain : attempt->agent->step_address;
    return place == ON_LOOPBACK ? "127.0.0.1" : "::1";
}

static lattice_status find_attempt(const struct lattice__dialling *dialling,
                                   const struct lattice__attempt **out, lattice_error *error)
{
    const struct lattice__attempt *attempt = attempt_of(
        lattice__roster_find(&dialling->agent->roster, dialling->allocation, dialling->attempt));
    if (attempt && attempt->duty.phase == LATTICE__PHASE_ENDED)
        return lattice__fail(error, LATTICE_ERR_STATE, "See `lattice status`.",
                             "job %" PRIu64 " no longer runs on %s", dialling->allocation,
                             dialling->agent->config.name);
    if (!attempt || attempt->duty.phase == LATTICE__PHASE_WAITING || !attempt->launch ||
        !attempt->launch->identity)
        return lattice__fail(error, LATTICE_ERR_STATE, "Try again in a moment.",
                             "job %" PRIu64 " has not started on %s yet", dialling->allocation,
                             dialling->agent->config.name);
    *out = attempt;
    return LATTICE_OK;
}

static lattice_status refuse(const struct lattice__dialling *dialling, lattice_error *error)
{
    if (dialling->has_met_stranger)
        return lattice__fail(error, LATTICE_ERR_DENIED, "Have the job listen on another port.",
                             "port %u on %s belongs to another user, not to job %" PRIu64,
                             dialling->port, dialling->agent->config.name, dialling->allocation);
    return lattice__fail(error, LATTICE_ERR_STATE,
                         "Its program may still be starting: see `lattice logs`.",
                         "nothing listens on port %u of job %" PRIu64 " on %s yet", dialling->port,
                         dialling->allocation, dialling->agent->config.name);
}

static bool is_stranger(struct lattice__dialling *dialling, struct lattice__socket_owner owner)
{
    bool is_other = owner.is_known && owner.uid != dialling->uid;
    dialling->has_met_stranger |= is_other;
    return is_other;
}

static void on_connected(void *userdata);

/* Leaves the watch NULL if the job does not listen at this address. */
static lattice_status try_address(struct lattice__dialling *dialling,
                                  const struct lattice__attempt *attempt, lattice_error *error)
{
    const union lattice__address *address = &dialling->address;
    if (dialling->shares_network) {
        struct lattice__socket_owner owner;
        lattice_status status = lattice__listener_find_owner(address, &owner, error);
        if (status != LATTICE_OK || !owner.is_known || is_stranger(dialling, owner))
            return status;
    }
    OWNED(close) int fd = -1;
    lattice_status status = lattice__attempt_open_socket(attempt, address->any.sa_family,
                                                         SOCK_STREAM | SOCK_NONBLOCK, &fd, error);
    if (status != LATTICE_OK) /* A kernel may lack IPv6. */
        return address->any.sa_family == AF_INET6 ? LATTICE_OK : status;
    if (connect(fd, &address->any, sizeof(*address)) != 0 && errno != EINPROGRESS)
        return LATTICE_OK;
    dialling->watch =
        lattice__watch_new(&dialling->agent->service.loop, fd, on_connected, dialling);
    if (!dialling->watch)
        return lattice__fail_nomem(error);
    lattice__watch_set(dialling->watch, false, true);
    dialling->fd = lattice__move_fd(&fd);
    return LATTICE_OK;
}

static lattice_status try_next(struct lattice__dialling *dialling, lattice_error *error)
{
    const struct lattice__attempt *attempt;
    TRY(find_attempt(dialling, &attempt, error));
    dialling->uid = attempt->launch->identity->uid;
    dialling->shares_network = !lattice__attempt_domain_ipv4(attempt);
    struct lattice__address_text in_domain = { "" };
    if (!dialling->shares_network)
        in_domain = lattice__domain_ipv4_text(attempt->launch->address);
    while (!dialling->watch && dialling->tries < PLACE_COUNT) {
        const char *host = host_of(attempt, dialling->tries++, dialling->port, in_domain.text);
        if (lattice__address_of(host, dialling->port, &dialling->address))
            TRY(try_address(dialling, attempt, error));
    }
    return dialling->watch ? LATTICE_OK : refuse(dialling, error);
}

void lattice__dialling_start(struct lattice__dialling *dialling)
{
    lattice_error error;
    if (try_next(dialling, &error) != LATTICE_OK)
        dialling->done(dialling, -1, &error);
}

/* Where nothing listens, a socket that is given the very port that it dials connects to itself. */
static bool is_connected(int fd)
{
    union lattice__address own = { 0 }, peer = { 0 };
    return getsockname(fd, &own.any, &(socklen_t){ sizeof(own) }) == 0 &&
           getpeername(fd, &peer.any, &(socklen_t){ sizeof(peer) }) == 0 &&
           own.v4.sin_port != peer.v4.sin_port;
}

/* The port may have changed hands since it was looked at. */
static lattice_status check_peer(struct lattice__dialling *dialling, int fd, lattice_error *error)
{
    struct lattice__socket_owner owner;
    TRY(lattice__peer_find_owner(fd, &owner, error));
    if (!owner.is_known)
        TRY(lattice__listener_find_owner(&dialling->address, &owner, error));
    return is_stranger(dialling, owner) ? refuse(dialling, error) : LATTICE_OK;
}

static void on_connected(void *userdata)
{
    struct lattice__dialling *dialling = userdata;
    OWNED(close) int fd = dialling->fd;
    lattice__watch_free(MOVE(dialling->watch));
    lattice_error error;
    if (!is_connected(fd))
        lattice__dialling_start(dialling);
    else if (dialling->shares_network && check_peer(dialling, fd, &error) != LATTICE_OK)
        dialling->done(dialling, -1, &error);
    else
        dialling->done(dialling, lattice__move_fd(&fd), NULL);
}

void lattice__dialling_stop(struct lattice__dialling *dialling)
{
    if (!dialling->watch)
        return;
    lattice__watch_free(MOVE(dialling->watch));
    close(dialling->fd);
}
