#include "cli.h"

static const struct cli_option issue_options[] = {
    { "member", 0, "ID", "for a server" },
    { "host", 0, "NAME,...", "the server's names and addresses, for clients such as curl" },
    { "node", 0, "NODES", "for the agent of each of these compute or login nodes" },
    { "user", 0, "NAME", "for a Unix user" },
    { "operator", 0, "NAME", "for one as an operator" },
    { "admin", 0, "NAME", "for one as an admin" },
    { "lifetime", 0, "DURATION", "by default 3650d for a CA, and 365d for a certificate" },
    { "dir", 0, "DIR", "in place of the operand" },
    { NULL },
};

const struct command pki_commands[] = {
    { "admin pki init", "DIR", "Make a certificate authority for a cluster", run_tool,
      &issue_options[6], "  lattice admin pki init pki\n" },
    { "admin pki issue", "DIR", "Make or renew certificates", run_tool, issue_options,
      "  lattice admin pki issue pki --member 1 --host head1\n"
      "  lattice admin pki issue pki --node 'n[1-64]' --node login1\n" },
    { NULL },
};
