/* Starts a rank without copying this process. */
#ifndef LATTICE_SERVICE_STEP_SPAWN_H
#define LATTICE_SERVICE_STEP_SPAWN_H

#include <sys/resource.h>
#include <sys/types.h>

#include "core/message/message.h"

enum {
    /* Above 9, which a shell script may use for its own redirections. */
    LATTICE__WIREUP_FD = 10,
    LATTICE__PID_DIGITS = 10,
};

/* What ranks get, by resource. */
struct lattice__spawn_limits {
    struct rlimit values[RLIM_NLIMITS];
    bool differs[RLIM_NLIMITS]; /* From this process's. */
};

/* Keeps the job's limits for the ranks, and frees this process of them as far as it can. */
void lattice__spawn_limits_take(struct lattice__spawn_limits *limits);
void lattice__spawn_limits_apply(struct lattice__spawn_limits *limits, const PB(StepSpec) *spec);

struct lattice__spawn_request {
    char **argv, **environment; /* The program is sought on this process's PATH. */
    char *pid_text;             /* Room for LATTICE__PID_DIGITS and a NUL, in the environment. */
    int streams[3];             /* -1 for input is /dev/null, and for errors the output. */
    int wireup_fd;              /* -1 for none. */
    bool has_terminal;          /* It leads a session, whose terminal is its input. */
    const struct lattice__spawn_limits *limits;
};

struct lattice__spawn_result {
    pid_t pid;  /* -1 if no process was made. */
    int number; /* The errno value, if the program does not run. */
};

/* The caller has every signal blocked. The process leads a group. */
struct lattice__spawn_result lattice__spawn_rank(const struct lattice__spawn_request *request);

#endif
