#include "system/net/socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/error.h"
#include "system/os/file.h"

enum {
    SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC,
    /* After this silence the kernel probes a peer, which is how a server sheds the dead. */
    KEEPALIVE_SECONDS = 120,
};

/* An address holds 107 bytes, so a longer path is reached through its open directory. */
static bool make_unix_address(const char *path, struct sockaddr_un *address, int *directory)
{
    const size_t room = sizeof(address->sun_path);
    address->sun_family = AF_UNIX;
    if ((size_t)snprintf(address->sun_path, room, "%s", path) < room)
        return true;

    const char *name = strrchr(path, '/');
    char parent[PATH_MAX];
    snprintf(parent, sizeof(parent), "%.*s/", name ? (int)(name - path) : 0, path);
    *directory = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (*directory < 0)
        return false;
    errno = ENAMETOOLONG;
    return name &&
           (size_t)snprintf(address->sun_path, room, "/proc/self/fd/%d%s", *directory, name) < room;
}

static int open_unix(const char *path, int type, bool listens)
{
    struct sockaddr_un address = { 0 };
    OWNED(close) int directory = -1;
    OWNED(close) int fd = socket(AF_UNIX, type | SOCKET_FLAGS, 0);
    if (fd < 0 || !make_unix_address(path, &address, &directory))
        return -1;
    const struct sockaddr *any = (const struct sockaddr *)&address;
    /* Until its maker widens this, a socket file is private. */
    bool failed = listens
                      ? fchmod(fd, 0600) || bind(fd, any, sizeof(address)) || listen(fd, SOMAXCONN)
                      : connect(fd, any, sizeof(address));
    return failed ? -1 : lattice__move_fd(&fd);
}

int lattice__unix_listen(const char *path, int type)
{
    return open_unix(path, type, true);
}

int lattice__unix_connect(const char *path, int type)
{
    return open_unix(path, type, false);
}

static int listen_on_path(const char *path)
{
    struct stat found;
    if (lstat(path, &found) == 0 && S_ISSOCK(found.st_mode)) {
        OWNED(close) int probe = lattice__unix_connect(path, SOCK_STREAM);
        if (probe < 0 && errno == ECONNREFUSED)
            unlink(path);
    }
    OWNED(close) int fd = lattice__unix_listen(path, SOCK_STREAM);
    return fd < 0 || chmod(path, 0666) != 0 ? -1 : lattice__move_fd(&fd);
}

static bool enable(int fd, int level, int option)
{
    return setsockopt(fd, level, option, &(int){ 1 }, sizeof(int)) == 0;
}

static int open_tcp(const union lattice__address *address, const char *interface)
{
    OWNED(close) int fd = socket(address->any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (fd < 0 || !enable(fd, IPPROTO_TCP, TCP_NODELAY) ||
        (interface &&
         setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface, strlen(interface)) != 0))
        return -1;
    return lattice__move_fd(&fd);
}

static int listen_on_port(struct lattice__endpoint *endpoint, const char *interface)
{
    union lattice__address *address = &endpoint->address;
    socklen_t size = sizeof(*address);
    OWNED(close) int fd = open_tcp(address, interface);
    if (fd < 0 || !enable(fd, SOL_SOCKET, SO_REUSEADDR) || bind(fd, &address->any, size) != 0 ||
        listen(fd, SOMAXCONN) != 0 || getsockname(fd, &address->any, &size) != 0)
        return -1;
    bool is_v6 = address->any.sa_family == AF_INET6;
    lattice__endpoint_set_port(endpoint,
                               ntohs(is_v6 ? address->v6.sin6_port : address->v4.sin_port));
    return lattice__move_fd(&fd);
}

static lattice_status look_up_own(struct lattice__endpoint *endpoint, lattice_error *error)
{
    struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found;
    int result = getaddrinfo(endpoint->host, NULL, &hints, &found);
    if (result != 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give an address, such as 0.0.0.0.",
                             "cannot listen on %s: %s", endpoint->text, gai_strerror(result));
    memcpy(&endpoint->address, found->ai_addr,
           LESSER(sizeof(endpoint->address), found->ai_addrlen));
    freeaddrinfo(found);
    lattice__endpoint_set_port(endpoint, endpoint->port);
    return LATTICE_OK;
}

lattice_status lattice__socket_listen(struct lattice__endpoint *endpoint, const char *interface,
                                      int *fd, lattice_error *error)
{
    if (!endpoint->address.any.sa_family)
        TRY(look_up_own(endpoint, error));
    const char *path = lattice__endpoint_get_path(endpoint);
    *fd = path ? listen_on_path(path) : listen_on_port(endpoint, interface);
    if (*fd < 0)
        return lattice__fail_errno(
            error, errno, errno == EADDRINUSE ? "Stop what uses it, or choose another." : "",
            "cannot listen on %s", endpoint->text);
    return LATTICE_OK;
}

lattice_status lattice__interface_check(const char *interface, lattice_error *error)
{
    if (interface && if_nametoindex(interface) == 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "`ip link` lists them.",
                             "this host has no network interface \"%s\"", interface);
    return LATTICE_OK;
}

int lattice__socket_connect(const union lattice__address *address, const char *interface)
{
    OWNED(close) int fd = open_tcp(address, interface);
    if (fd < 0 || (connect(fd, &address->any, sizeof(*address)) != 0 && errno != EINPROGRESS))
        return -1;
    return lattice__move_fd(&fd);
}

int lattice__socket_accept(int listener, bool is_tcp)
{
    int fd = accept4(listener, NULL, NULL, SOCKET_FLAGS);
    if (fd >= 0 && is_tcp && enable(fd, SOL_SOCKET, SO_KEEPALIVE))
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ KEEPALIVE_SECONDS }, sizeof(int));
    return fd;
}

lattice_status lattice__socket_read_peer(int fd, struct lattice__arena *arena,
                                         struct lattice__peer *peer, lattice_error *error)
{
    struct ucred credentials;
    socklen_t size = sizeof(credentials), groups_size = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0 ||
        (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &groups_size) != 0 && errno != ERANGE))
        return lattice__fail_errno(error, errno, "", "cannot tell who is calling");

    uint32_t *groups = lattice__arena_calloc(arena, groups_size, 1);
    if (!groups)
        return lattice__fail_nomem(error);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &groups_size) != 0)
        return lattice__fail_errno(error, errno, "", "cannot tell the caller's groups");
    *peer = (struct lattice__peer){ credentials.uid, credentials.gid, groups,
                                    groups_size / sizeof(*groups) };
    return LATTICE_OK;
}
