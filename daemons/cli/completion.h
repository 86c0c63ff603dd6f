#ifndef LATTICE_CLI_COMPLETION_H
#define LATTICE_CLI_COMPLETION_H

#include "cli.h"

/* The scripts know this number too. */
enum {
    EXIT_WANTS_FILE = 3
};

/* `lattice complete WORD...` prints what the last word can become, each with a tab and what it is.
 */
int complete(struct cli *cli);

#endif
