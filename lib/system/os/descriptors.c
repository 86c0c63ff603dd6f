#include "system/os/descriptors.h"

#include <assert.h>
#include <string.h>
#include <sys/socket.h>

union space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(LATTICE__MOST_DESCRIPTORS * sizeof(int))];
};

bool lattice__descriptors_send(int fd, const void *packet, size_t size, const int *files,
                               size_t count)
{
    assert(count <= LATTICE__MOST_DESCRIPTORS);
    struct msghdr message = { .msg_iov = &(struct iovec){ (void *)packet, size }, .msg_iovlen = 1 };
    union space space = { .bytes = { 0 } };
    if (count) {
        space.header = (struct cmsghdr){ CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
        memcpy(CMSG_DATA(&space.header), files, count * sizeof(int));
        message.msg_control = &space;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    return sendmsg(fd, &message, MSG_NOSIGNAL) > 0;
}

ssize_t lattice__descriptors_receive(int fd, void *packet, size_t capacity, int *files,
                                     size_t count)
{
    assert(count <= LATTICE__MOST_DESCRIPTORS);
    union space space;
    struct msghdr message = {
        .msg_iov = &(struct iovec){ packet, capacity },
        .msg_iovlen = 1,
        .msg_control = &space,
        .msg_controllen = CMSG_LEN(count * sizeof(int)),
    };
    ssize_t size = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    for (size_t i = 0; i < count; i++)
        files[i] = -1;
    if (size >= 0 && CMSG_FIRSTHDR(&message) && space.header.cmsg_type == SCM_RIGHTS)
        memcpy(files, CMSG_DATA(&space.header), space.header.cmsg_len - CMSG_LEN(0));
    return size;
}
