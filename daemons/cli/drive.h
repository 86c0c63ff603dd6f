/* Takes a session and a step from their start to their end, for `lattice launch`, `session` and
 * `attach`, and for srun and salloc. These differ only in their manner. */
#ifndef LATTICE_CLI_DRIVE_H
#define LATTICE_CLI_DRIVE_H

#include <signal.h>

#include <lattice/launch.h>

#include "cli.h"

enum news {
    JOB_QUEUED, /* The detail says why. */
    JOB_STARTED_LATE,
    JOB_WITHDRAWN, /* For a signal, before it started. */
    STEP_BUSY,
    STEP_STARTED_LATE,
    STEP_NOTICE,
    STEP_FAILED,
    TERMINAL_LEFT,
};

enum stage {
    GETTING_JOB,
    STARTING_STEP,
    RUNNING_STEP,
    ENDING_JOB,
};

enum {
    HANG_UP = -1
};

struct launch;

struct manner {
    void (*announce)(const struct launch *launch, enum news news, const char *detail);
    void (*complain)(const struct launch *launch, enum stage stage, const lattice_error *error);
    /* For a step without a terminal: gives the signal for its ranks, 0 for none, or HANG_UP. */
    int (*answer_signal)(const struct launch *launch, int signal);
};

struct launch {
    struct cli *cli; /* With its client. */
    const struct manner *manner;
    lattice_step_spec step;
    uint64_t job_id;
    uint64_t patience_ms; /* For nodes or CPUs that are busy. 0: for ever. */
    bool lets_job_go_on;  /* Its own session may outlive a hang-up or a preemption. */

    /* The driver sets the rest. */
    bool owns_job, has_started, has_lost_patience;
    uint32_t step_number;
    json_t *notices;     /* Those shown, which the step's end need not repeat. */
    unsigned interrupts; /* In a row, each within a second of the one before. */
    uint64_t interrupted_ms;
};

/* drive.c: those that return a number give an exit code. */

/* The step that the options of a job describe. It borrows from `job`. */
lattice_step_spec step_of(const lattice_job_spec *job);
void take_software(lattice_step_spec *step, const lattice_job_spec *job);
/* Has the step follow what its job asked for. */
void leave_layout_to_job(lattice_step_spec *step);
/* Whether ":" parts the words into several programs. */
bool has_several_programs(const char *const *command);
/* Submits `job`, whose flags make it a session, and waits until it runs. Ends it on failure. */
int open_session(struct launch *launch, const lattice_job_spec *job);
void end_session(struct launch *launch, int exit_code);
/* Sees to it that a session of its own ends too. */
int run_step(struct launch *launch);

/* signals.c */

/* From now on, the signals that end a program interrupt the client's waits. One that was ignored at
 * the start stays so. */
void catch_signals(lattice_client *client);
void catch_signal(int signal);
/* Those that have come since the last call. */
sigset_t take_signals(void);
void wait_for_signal(void);
/* The first of them that asks a program to end, or 0. */
int find_ending_signal(const sigset_t *signals);

/* terminal.c: the user's terminal, on standard input. Without one these do nothing. */

/* Leaves both as they are if there is none. */
void measure_terminal(uint32_t *rows, uint32_t *columns);
/* It is restored at exit. */
void make_terminal_raw(void);
/* Safe in a signal handler. */
void restore_terminal(void);
/* Around a message, so that it gets lines of its own in a raw terminal. */
void begin_message(void);
void end_message(void);

#endif
