#include "service/wireup/pmix_seal.h"

#include <dirent.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "system/os/file.h"

static struct sockaddr_in make_address(uint32_t host, uint16_t port)
{
    return (struct sockaddr_in){ .sin_family = AF_INET,
                                 .sin_addr.s_addr = htonl(host),
                                 .sin_port = htons(port) };
}

static struct sockaddr_in get_address(int fd)
{
    struct sockaddr_in address = { 0 };
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) });
    return address;
}

static bool is_on_port(int fd, uint16_t port)
{
    struct sockaddr_in address = get_address(fd);
    return address.sin_family == AF_INET && address.sin_port == htons(port) &&
           address.sin_addr.s_addr == htonl(INADDR_LOOPBACK);
}

static bool bind_to(int fd, uint32_t host, uint16_t port)
{
    struct sockaddr_in address = make_address(host, port);
    return fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0;
}

static bool turn_on(int fd, int level, int option)
{
    return setsockopt(fd, level, option, &(int){ 1 }, sizeof(int)) == 0;
}

/* Asks the kernel about the socket at `own` that is connected to `peer`, or else listens. */
static bool look_up(struct sockaddr_in own, struct sockaddr_in peer, struct inet_diag_msg *found)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        { .nlmsg_len = sizeof(request),
          .nlmsg_type = SOCK_DIAG_BY_FAMILY,
          .nlmsg_flags = NLM_F_REQUEST },
        { .sdiag_family = AF_INET,
          .sdiag_protocol = IPPROTO_TCP,
          .id = { .idiag_sport = own.sin_port,
                  .idiag_dport = peer.sin_port,
                  .idiag_src = { own.sin_addr.s_addr },
                  .idiag_dst = { peer.sin_addr.s_addr },
                  .idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } } },
    };
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply = { 0 };
    OWNED(close) int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (kernel >= 0 && send(kernel, &request, sizeof(request), 0) >= 0)
        recv(kernel, &reply, sizeof(reply), MSG_DONTWAIT);
    *found = reply.body;
    return reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
}

lattice_status lattice__loopback_is_own(int fd, bool *is_own, lattice_error *error)
{
    *is_own = false;
    struct sockaddr_in near = get_address(fd), far = { 0 };
    struct inet_diag_msg found;
    if (getpeername(fd, (struct sockaddr *)&far, &(socklen_t){ sizeof(far) }) != 0)
        return LATTICE_OK;
    if (look_up(far, near, &found)) {
        /* A socket that has been closed is said to be root's. */
        *is_own = found.idiag_state == TCP_ESTABLISHED && found.idiag_uid == geteuid();
        return LATTICE_OK;
    }
    /* A stranger can hide its socket, but cannot hide our listener. */
    if (look_up(near, make_address(INADDR_ANY, 0), &found))
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_SYSTEM, "The kernel needs its tcp_diag module.",
                         "cannot learn who has connected to PMIx");
}

static bool admit_only(int listener, uint16_t source_port)
{
    /* A filter on a TCP socket sees the TCP header, which starts with the source port. */
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, source_port, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog program = { ARRAY_LENGTH(code), code };
    return setsockopt(listener, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)) == 0;
}

static bool is_listener(int fd)
{
    int listens = 0;
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){ sizeof(listens) });
    return listens;
}

/* The next descriptor in `directory` that is on `port`, or -1. */
static int find_socket(DIR *directory, uint16_t port)
{
    uint64_t fd;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (lattice__text_to_number(entry->d_name, &fd) && is_on_port((int)fd, port))
            return (int)fd;
    }
    return -1;
}

lattice_status lattice__seal_apply(struct lattice__seal *seal, uint16_t port, lattice_error *error)
{
    /* The kernel lets only the same user share such a port. It is set after the bind, which would
     * else be free to choose one that is shared already. */
    seal->holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    DIR *directory = NULL;
    if (!bind_to(seal->holder, INADDR_ANY, 0) || !turn_on(seal->holder, SOL_SOCKET, SO_REUSEPORT) ||
        !(directory = opendir("/proc/self/fd")))
        return lattice__fail_errno(error, errno, "", "cannot seal the port of libpmix");
    seal->source_port = ntohs(get_address(seal->holder).sin_port);
    seal->port = port;

    bool is_sealed = false;
    for (int fd; !is_sealed && (fd = find_socket(directory, port)) >= 0;)
        is_sealed = is_listener(fd) && admit_only(fd, seal->source_port);
    rewinddir(directory);
    for (int fd; (fd = find_socket(directory, port)) >= 0;) {
        if (!is_listener(fd))
            shutdown(fd, SHUT_RDWR);
    }
    closedir(directory);
    if (!is_sealed)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "cannot seal the port of libpmix");
    return LATTICE_OK;
}

lattice_status lattice__seal_connect(struct lattice__seal *seal, int *fd, lattice_error *error)
{
    /* They all have the same port, so each takes another address of loopback. */
    uint32_t source = INADDR_LOOPBACK + seal->connection_count++ % 0xfff000;
    struct sockaddr_in address = make_address(INADDR_LOOPBACK, seal->port);
    OWNED(close) int connection = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connection < 0 || !turn_on(connection, SOL_SOCKET, SO_REUSEPORT) ||
        !turn_on(connection, IPPROTO_TCP, TCP_NODELAY) ||
        !bind_to(connection, source, seal->source_port) ||
        (connect(connection, (struct sockaddr *)&address, sizeof(address)) != 0 &&
         errno != EINPROGRESS))
        return lattice__fail_errno(error, errno, "", "cannot connect to libpmix");
    *fd = lattice__move_fd(&connection);
    return LATTICE_OK;
}
