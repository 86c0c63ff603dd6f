#include "system/net/socket_owner.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#include "base/error.h"
#include "system/os/file.h"

static void describe_end(const union lattice__address *address, __be32 host[4], __be16 *port)
{
    bool is_v6 = address->any.sa_family == AF_INET6;
    *port = is_v6 ? address->v6.sin6_port : address->v4.sin_port;
    if (is_v6)
        memcpy(host, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
    else
        host[0] = address->v4.sin_addr.s_addr;
}

static lattice_status fail_to_ask(int cause, lattice_error *error)
{
    return lattice__fail_errno(error, cause, "It takes a kernel with CONFIG_INET_DIAG.",
                               "cannot tell whose a socket is");
}

/* The kernel looks as it would for a packet from `far` to `near`: for a connection, and failing
 * that for a listener. So this costs the same however many sockets there are. */
static lattice_status look_up(const union lattice__address *near, const union lattice__address *far,
                              bool wants_listener, struct lattice__socket_owner *owner,
                              lattice_error *error)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {
        { sizeof(question), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST },
        { (uint8_t)near->any.sa_family, IPPROTO_TCP, .idiag_states = UINT32_MAX,
          .id.idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } },
    };
    struct inet_diag_sockid *id = &question.body.id;
    describe_end(near, id->idiag_src, &id->idiag_sport);
    describe_end(far, id->idiag_dst, &id->idiag_dport);
    struct {
        struct nlmsghdr header;
        union {
            struct inet_diag_msg socket;
            int failure;
        };
    } answer = { 0 };
    /* The answer is there when send() returns. */
    OWNED(close) int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0 || send(fd, &question, sizeof(question), 0) < 0 ||
        recv(fd, &answer, sizeof(answer), MSG_DONTWAIT) < 0)
        return fail_to_ask(errno, error);
    bool is_found = answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    if (!is_found && answer.failure != -ENOENT)
        return fail_to_ask(-answer.failure, error);
    /* Without an inode, its uid can read 0 whoever made it. */
    *owner = (struct lattice__socket_owner){
        is_found && answer.socket.idiag_inode &&
            (answer.socket.idiag_state == TCP_LISTEN) == wants_listener,
        answer.socket.idiag_uid,
    };
    return LATTICE_OK;
}

lattice_status lattice__listener_find_owner(const union lattice__address *address,
                                            struct lattice__socket_owner *owner,
                                            lattice_error *error)
{
    union lattice__address nobody = { .v6.sin6_family = address->any.sa_family };
    return look_up(address, &nobody, true, owner, error);
}

lattice_status lattice__peer_find_owner(int fd, struct lattice__socket_owner *owner,
                                        lattice_error *error)
{
    union lattice__address own = { 0 }, peer = { 0 };
    if (getsockname(fd, &own.any, &(socklen_t){ sizeof(own) }) == 0 &&
        getpeername(fd, &peer.any, &(socklen_t){ sizeof(peer) }) == 0)
        return look_up(&peer, &own, false, owner, error);
    *owner = (struct lattice__socket_owner){ 0 };
    return LATTICE_OK;
}
