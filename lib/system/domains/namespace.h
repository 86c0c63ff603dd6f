/* Network namespaces. Only the calling thread moves between them, and its children start there. */
#ifndef LATTICE_SYSTEM_DOMAINS_NAMESPACE_H
#define LATTICE_SYSTEM_DOMAINS_NAMESPACE_H

#include <stdbool.h>

#include <lattice/error.h>

/* Start with -1. */
struct lattice__network_visit {
    int home;
};

/* Enters the one that is kept at `path`, or with NULL a new one. */
lattice_status lattice__network_visit(const char *path, struct lattice__network_visit *visit,
                                      lattice_error *error);
/* Does nothing unless a visit is under way. */
void lattice__network_return(struct lattice__network_visit *visit);
#define lattice__network_return_at_exit lattice__network_return

/* Makes a new one, which lasts while `*fd` is open. */
lattice_status lattice__network_make(int *fd, lattice_error *error);
/* A name by which this process's children, too, can open its descriptor. */
struct lattice__fd_path {
    char text[48];
};
struct lattice__fd_path lattice__fd_path(int fd);

/* Mounts it at `path`, so that it outlasts this process. */
lattice_status lattice__network_keep(int fd, const char *path, lattice_error *error);
/* Whether one is kept at `path`. If that was done in another mount namespace, such as that of an
 * earlier agent or of another local node, it is mounted in this one too. */
bool lattice__network_find(const char *path);
/* Takes away whatever is mounted at `path`, and then that file or empty directory. */
void lattice__mount_point_remove(const char *path);

#endif
