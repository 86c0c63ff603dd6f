/* Jobs that share a network must not share a port, or one's probes and clients would reach the
 * other. A claim is an abstract socket: it holds among all agents in one network, as those of a
 * local cluster are, and also before the job has come to listen. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"
#include "core/domains/scripts.h"
#include "service/agent/domains/network.h"
#include "service/agent/services/knock.h"
#include "service/agent/services/services.h"
#include "system/net/socket_owner.h"

enum {
    MOST_LOOPBACK_ADDRESSES = 1024
};

/* The exposed ones, then that of its probe if it is another, and then 0. */
static uint32_t port_at(const PB(Launch) *launch, size_t index)
{
    if (index < launch->n_expose)
        return launch->expose[index]->port;
    uint32_t port =
        index == launch->n_expose && launch->liveness_probe ? launch->liveness_probe->port : 0;
    for (size_t i = 0; i < launch->n_expose; i++) {
        if (launch->expose[i]->port == port)
            return 0;
    }
    return port;
}

/* To try bind() would also count the closed connections of a service's own last run, and so end a
 * service that only has to wait for them to go. */
static bool has_listener(const char *text, uint32_t port)
{
    union lattice__address address;
    struct lattice__socket_owner owner;
    return lattice__address_of(text, port, &address) &&
           lattice__listener_find_owner(&address, &owner, NULL) == LATTICE_OK && owner.is_known;
}

/* False leaves the cause in errno. */
static bool claim(struct lattice__attempt_service *replica, uint32_t port)
{
    struct sockaddr_un name = { AF_UNIX };
    int size = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "lattice-port/%s/%u",
                        replica->address, port);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    replica->claims[replica->claim_count++] = fd;
    return bind(fd, (struct sockaddr *)&name,
                (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)size)) == 0;
}

void lattice__ports_release(struct lattice__attempt *attempt)
{
    struct lattice__attempt_service *replica = attempt->services;
    while (replica->claim_count)
        close(replica->claims[--replica->claim_count]);
}

static lattice_status claim_all(struct lattice__attempt *attempt, lattice_error *error)
{
    struct lattice__attempt_service *replica = attempt->services;
    bool is_local = lattice__is_loopback_address(replica->address);
    const char *remedy = is_local && attempt->launch->scale_policy
                             ? "have each replica listen on $" LATTICE__ADDRESS_VARIABLE " only"
                         : is_local ? "a local cluster's nodes share their ports, so choose another"
                                    : "choose another, or ask for a whole node";
    lattice__ports_release(attempt);
    uint32_t port;
    for (size_t i = 0; (port = port_at(attempt->launch, i)); i++) {
        bool is_claimed = claim(replica, port);
        if (!is_claimed && errno != EADDRINUSE)
            return lattice__fail_errno(error, errno, "", "cannot claim port %u", port);
        /* A probe falls back on loopback, so nothing else may be there either. */
        if (!is_claimed || has_listener(replica->address, port) ||
            (!is_local && has_listener("127.0.0.1", port)))
            return lattice__fail(error, LATTICE_ERR_EXISTS, "",
                                 "port %u is taken by another %s; %s", port,
                                 is_claimed ? "process" : "job", remedy);
    }
    return LATTICE_OK;
}

static void set_ipv4(struct lattice__attempt_service *replica, uint32_t ip)
{
    inet_ntop(AF_INET, &(uint32_t){ htonl(ip) }, replica->address, sizeof(replica->address));
}

lattice_status lattice__ports_claim(struct lattice__attempt *attempt, lattice_error *error)
{
    struct lattice__attempt_service *replica = attempt->services;
    uint32_t own_ip = lattice__attempt_domain_ipv4(attempt);
    if (own_ip) {
        set_ipv4(replica, own_ip);
        return LATTICE_OK;
    }
    lattice__text_format(replica->address, sizeof(replica->address), "%s",
                         attempt->agent->step_address);
    lattice_status status = claim_all(attempt, error);
    /* Where nodes share loopback, it has an address for each replica. */
    bool has_more = attempt->launch->scale_policy && strcmp(replica->address, "127.0.0.1") == 0;
    for (uint32_t i = 1; has_more && status == LATTICE_ERR_EXISTS && i < MOST_LOOPBACK_ADDRESSES;
         i++) {
        set_ipv4(replica, INADDR_LOOPBACK + i);
        status = claim_all(attempt, error);
    }
    if (status != LATTICE_OK)
        lattice__ports_release(attempt);
    return status;
}

void lattice__ports_reclaim(struct lattice__attempt *attempt)
{
    if (attempt->services->claim_count || lattice__attempt_domain_ipv4(attempt))
        return;
    uint32_t port;
    for (size_t i = 0; (port = port_at(attempt->launch, i)); i++)
        claim(attempt->services, port);
}

bool lattice__ports_include_loopback(const struct lattice__attempt *attempt, uint32_t port)
{
    const char *address = attempt->services ? attempt->services->address : "";
    if (!lattice__text_starts_with(address, "127.") || strcmp(address, "127.0.0.1") == 0)
        return true;
    uint32_t own;
    for (size_t i = 0; (own = port_at(attempt->launch, i)) && own != port; i++)
        continue;
    return !own;
}
