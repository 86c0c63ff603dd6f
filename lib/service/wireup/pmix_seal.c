#include "service/wireup/pmix_seal.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "system/net/socket.h"
#include "system/os/file.h"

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
    if (look_up(near, (struct sockaddr_in){ 0 }, &found))
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_SYSTEM, "The kernel needs its tcp_diag module.",
                         "cannot learn who has connected to PMIx");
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

static bool replace_listener(int fd, const char *path)
{
    OWNED(close) int old = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    OWNED(close) int new = lattice__unix_listen(path, SOCK_STREAM);
    if (old < 0 || new < 0 || dup3(new, fd, O_CLOEXEC) < 0)
        return false;
    /* A thread in select or poll is woken only by the old socket, and then looks at the new. It
     * must find something there, or it would go back to waiting on the old. */
    OWNED(close) int knock = lattice__unix_connect(path, SOCK_STREAM);
    return knock >= 0 && shutdown(old, SHUT_RDWR) == 0;
}

lattice_status lattice__seal_port(uint16_t port, const char *path, lattice_error *error)
{
    DIR *directory = opendir("/proc/self/fd");
    if (!directory)
        return lattice__fail_errno(error, errno, "", "cannot look for the port of libpmix");
    int fd = find_socket(directory, port);
    while (fd >= 0 && !is_listener(fd))
        fd = find_socket(directory, port);
    int failure = ENOENT;
    if (fd >= 0)
        failure = replace_listener(fd, path) ? 0 : errno;

    rewinddir(directory);
    while (!failure && (fd = find_socket(directory, port)) >= 0)
        shutdown(fd, SHUT_RDWR);
    closedir(directory);
    return failure ? lattice__fail_errno(error, failure, "", "cannot close the port of libpmix")
                   : LATTICE_OK;
}
