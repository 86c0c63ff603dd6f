/* The file that a cluster's agents and jobs see as /etc/hosts: its nodes, and then the machine's.
 */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "service/cluster/cluster.h"

enum {
    LARGEST_HOSTS_BYTES = 64 << 20
};

lattice_status lattice__cluster_write_hosts(const struct lattice__cluster *cluster, bool is_wanted,
                                            lattice_error *error)
{
    struct lattice__path path = lattice__path_join(cluster->directory.text, LATTICE__HOSTS_FILE);
    if (!is_wanted) {
        unlink(path.text);
        return LATTICE_OK;
    }
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    /* Each has a loopback address of its own, so that the address gives the name back. */
    for (size_t i = 0; i < cluster->agent_count; i++)
        lattice__buffer_format(&text, "127.77.%zu.%zu %s\n", i / 250, i % 250 + 1,
                               cluster->agents[i].name);
    if (access("/etc/hosts", R_OK) == 0)
        TRY(lattice__file_read("/etc/hosts", LARGEST_HOSTS_BYTES, &text, error));
    if (text.failed)
        return lattice__fail_nomem(error);
    /* In place, since running jobs have this very file mounted. */
    OWNED(close) int fd = open(path.text, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0644);
    if (fd < 0 || fchmod(fd, 0644) != 0 || !lattice__write_all(fd, text.data, text.size) ||
        ftruncate(fd, (off_t)text.size) != 0)
        return lattice__fail_errno(error, errno, "", "cannot write %s", path.text);
    return LATTICE_OK;
}
