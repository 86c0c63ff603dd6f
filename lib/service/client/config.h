/* Where a client's settings come from: its options, the environment, and then its file. */
#ifndef LATTICE_SERVICE_CLIENT_CONFIG_H
#define LATTICE_SERVICE_CLIENT_CONFIG_H

#include <lattice/client.h>

#include "base/arena.h"
#include "system/os/file.h"

/* The socket of a local cluster's first server, within the cluster's directory. */
#define LATTICE__CLUSTER_SOCKET "server-1.sock"

struct lattice__client_config {
    const char *api_url, *token, *token_file;
    const char *default_tenant, *default_vcluster, *default_uenv, *output_format;
    bool color;
};

/* Afterwards `api_url` and `token` are not NULL. */
lattice_status lattice__client_config_load(struct lattice__client_config *config,
                                           struct lattice__arena *arena,
                                           const lattice_client_options *options,
                                           lattice_error *error);
const char *lattice__client_config_get(const struct lattice__client_config *config,
                                       const char *key);

/* Empty if the user has no home. */
struct lattice__path lattice__default_cluster_directory(void);

#endif
