#ifndef LATTICE_SERVICE_CLUSTER_CLUSTER_H
#define LATTICE_SERVICE_CLUSTER_CLUSTER_H

#include <lattice/cluster.h>

#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"
#include "service/client/config.h"

#define LATTICE__CLUSTER_SOCKET "server-1.sock"
#define LATTICE__SERVER_NAME "server-1"
#define LATTICE__SERVER_CONFIG "server.yaml"
#define LATTICE__AGENT_CONFIG "agent.yaml"

/* It has NAME.pid, NAME.log and a directory NAME in the cluster's. */
struct lattice__daemon {
    const char *name, *directory;
    const char *mark; /* The argument that tells it from any other process. */
    pid_t child;      /* If this call started it. */
    bool is_server;
};

struct lattice__cluster {
    struct lattice__arena arena;
    struct lattice__log log;
    struct lattice__path directory;
    struct lattice__daemon server, *agents;
    size_t agent_count;
    int lock;
};

/* daemon.c */

lattice_status lattice__daemon_start(struct lattice__cluster *cluster,
                                     struct lattice__daemon *daemon, const char *program_dir,
                                     const char *setting, lattice_error *error);
bool lattice__daemon_is_running(const struct lattice__daemon *daemon);
lattice_status lattice__daemon_stop(struct lattice__daemon *daemon, lattice_error *error);
/* For one that has exited: the error that it logged last. */
lattice_status lattice__daemon_explain_exit(const struct lattice__daemon *daemon,
                                            lattice_error *error);

/* config_files.c: saves `settings` in the two files, if they are valid, and says which changed. */
lattice_status lattice__cluster_configure(const struct lattice__cluster *cluster,
                                          const char *const *settings, bool *is_server_changed,
                                          bool *is_agent_changed, lattice_error *error);

/* env_file.c */

/* Fails if there is a file of that name that something else made. */
lattice_status lattice__cluster_check_env(const struct lattice__cluster *cluster,
                                          lattice_error *error);
/* "127.0.0.1:PORT" with the port that the cluster had, if it is free, or else with 0. */
const char *lattice__cluster_choose_address(struct lattice__cluster *cluster);
lattice_status lattice__cluster_write_env(const struct lattice__cluster *cluster,
                                          lattice_client *client, lattice_error *error);

/* jobs.c */
lattice_status lattice__cluster_stop_jobs(const struct lattice__cluster *cluster,
                                          lattice_error *error);

#endif
