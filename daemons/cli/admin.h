/* Shared by the commands that administer a site. */
#ifndef LATTICE_CLI_ADMIN_H
#define LATTICE_CLI_ADMIN_H

#include <lattice/topology.h>

#include "cli.h"

/* admin.c */

#define NAME_OPTION                                  \
    {                                                \
        "name", 0, "NAME", "in place of the operand" \
    }
extern const struct cli_option name_options[];
/* The one operand, or --name. */
const char *name_of(const struct cli *cli);
/* 0 if it is "none", or was not given. */
uint64_t seconds_option(const struct cli *cli, const char *name);
/* An object with a field for each of `count` options that was given: max_nodes for --max-nodes. */
json_t *read_fields(const struct cli *cli, const struct cli_option *options, size_t count);
/* print_details(), unless --quiet. */
void print_changed(const struct cli *cli, const struct column *columns, json_t *item);
int delete_named(struct cli *cli);
/* Reads stdin for "-". `what` says what it should hold. The caller frees it. */
char *read_whole_file(const char *path, const char *what, size_t *size);

/* "3/8", or "3" if there is no limit. */
json_t *format_use(const json_t *used, const json_t *limit);

/* topology.c: reads a file, or stdin for "-", and prints its warnings. */
lattice_topology *read_topology(struct cli *cli, const char *path);

#endif
