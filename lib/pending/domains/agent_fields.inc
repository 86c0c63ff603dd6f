    struct {
        const char *dir;
        const char **egress;
        uint64_t port, mtu; /* An MTU of 0 follows the node's interface. */
    } domains;
