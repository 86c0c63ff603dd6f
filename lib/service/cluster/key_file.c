/* The file `ledger.pub`, with which anyone can check the cluster's receipts. */
#include <sodium.h>

#include "service/cluster/cluster.h"
#include "system/auth/cluster_keys.h"

lattice_status lattice__cluster_write_key(const struct lattice__cluster *cluster,
                                          lattice_error *error)
{
    /* A member that has just joined may not have the keys yet. */
    struct lattice__cluster_keys keys;
    lattice_status status = lattice__cluster_keys_load(cluster->servers[0].directory, &keys, error);
    for (size_t i = 1; i < cluster->server_count && status == LATTICE_ERR_NOT_FOUND; i++)
        status = lattice__cluster_keys_load(cluster->servers[i].directory, &keys, error);
    TRY(status);
    lattice_public_key key = lattice_signing_key_get_public(&keys.ledger);
    sodium_memzero(&keys, sizeof(keys));

    char line[2 * sizeof(key) + 1];
    sodium_bin2hex(line, sizeof(line), key.bytes, sizeof(key));
    line[sizeof(line) - 1] = '\n';
    return lattice__file_replace(lattice__path_join(cluster->directory.text, "ledger.pub").text,
                                 line, sizeof(line), 0644, false, error);
}
