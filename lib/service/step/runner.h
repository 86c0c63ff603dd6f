/* The lattice-step of one node: its ranks, and its place in the step's tree. */
#ifndef LATTICE_SERVICE_STEP_RUNNER_H
#define LATTICE_SERVICE_STEP_RUNNER_H

#include <sys/types.h>

#include "core/step/lines.h"
#include "core/step/tree.h"
#include "core/step/verdict.h"
#include "core/step/window.h"
#include "service/step/spawn.h"
#include "service/wireup/wireup.h"
#include "system/net/conduit.h"
#include "system/net/wire.h"

enum {
    /* How much data may be on its way over one link of the tree, in each direction. */
    LATTICE__CREDIT_BYTES = 256 << 10,
};

struct lattice__runner;

/* A listening socket, and the connections that have not yet said what they are for. */
struct lattice__entrance {
    struct lattice__runner *runner;
    struct lattice__watch *watch;
    int fd;
    bool is_tcp;
    struct lattice__conduit *callers[32];
    size_t next_caller;
};

/* A child in the tree. */
struct lattice__branch {
    struct lattice__runner *runner;
    struct lattice__conduit *conduit; /* NULL once it is lost or dismissed. */
    uint32_t node;
    bool has_plan, is_done;
    size_t output_owed; /* Credit that it has not been sent yet. */
};

/* A rank's standard output or error. */
struct lattice__stream {
    struct lattice__rank *rank;
    struct lattice__watch *watch; /* NULL unless it is open. */
    int fd, file;
    bool is_error;
    struct lattice__lines lines;
    struct lattice__list turn;
    size_t last_bytes; /* Read since the ranks ended. */
};

struct lattice__rank {
    struct lattice__runner *runner;
    uint32_t number;
    pid_t pid; /* 0 unless it runs. */
    struct lattice__stream streams[2];
};

struct lattice__ranks {
    struct lattice__rank *items;
    size_t count, running;
    struct lattice__spawn_limits limits;
    bool has_started, has_children, are_given_up, have_had_sigterm;
    uint64_t asked_signals, early_signals; /* Bit N - 1 is signal N. */
    uint64_t earlier_oom_kills;            /* In the job, before the step. */

    struct lattice__timer *pressure;
    void (*press)(struct lattice__runner *runner); /* What that will do. */
    uint64_t killed_at_ms;
    struct lattice__timer *desertion; /* A rank has left others that may wait for it. */
    uint32_t deserter;
    bool is_deserted;
};

struct lattice__pty {
    int master, slave; /* -1 on a node that has none. */
    pid_t leader;
    struct lattice__timer *farewell;
    bool is_hung_up;
};

/* Output on its way to the root. */
struct lattice__outlet {
    struct lattice__list queue, waiting_streams;
    size_t own_bytes;    /* In the queue, from this node's ranks. */
    size_t unpaid_bytes; /* Sent to the parent. */
    size_t open_streams;
    int files[2]; /* The node's, or on the root the step's. */
    bool is_closing;
};

/* Input on its way to the ranks. */
struct lattice__feed {
    struct lattice__buffer bytes;
    uint64_t start; /* The place of those in all input. */
    uint64_t taken; /* By every taker. */
    struct lattice__taker *takers;
    size_t taker_count;
    bool has_ended;
    struct lattice__timer *ending; /* In a terminal, whose input never has. */
};

/* On the root. */
struct lattice__viewer {
    struct lattice__conduit *conduit;
    struct lattice__window window;
    struct lattice__timer *patience, *keepalive;
    bool is_direct, is_resumable, has_come, is_gone;
};

struct lattice__waits {
    uint64_t plan_ms;
    uint64_t client_ms;    /* For one that is away. */
    uint64_t silence_ms;   /* Of another node's host. */
    uint64_t desertion_ms; /* For the others to end, once a rank has left without its leave. */
};

enum lattice__runner_phase {
    LATTICE__RUNNER_RUNNING,
    LATTICE__RUNNER_DONE,      /* No rank is left here or below. */
    LATTICE__RUNNER_REPORTED,  /* A root has told its agent, */
    LATTICE__RUNNER_RECORDED,  /* has stopped waiting for the answer, */
    LATTICE__RUNNER_ANNOUNCED, /* and has told its client. */
};

struct lattice__runner {
    struct lattice__loop loop;
    struct lattice__arena arena;
    const PB(StepOrder) *order;
    const PB(StepPlan) *plan; /* NULL until it comes. */
    struct lattice__waits waits;
    const char *directory;
    uint16_t port;
    lattice_error unfitness; /* Why the step cannot run here. */

    int signal_fd;
    struct lattice__watch *signals;
    struct lattice__entrance local, network;
    struct lattice__conduit *agent, *parent;
    struct lattice__branch branches[LATTICE__TREE_WIDTH];
    size_t branch_count;
    struct lattice__viewer viewer;

    struct lattice__insider *insider; /* NULL unless the ranks run in a container. */
    struct lattice__wireup *wireup;
    struct lattice__ranks ranks;
    struct lattice__pty pty;
    struct lattice__outlet outlet;
    struct lattice__feed feed;

    struct lattice__task advance;
    struct lattice__timer *deadline; /* For the plan, then the time limit, then the record. */
    enum lattice__runner_phase phase;
    bool is_stopping;
    struct lattice__verdict verdict;
    struct lattice__summary summary; /* Once it is done. */
};

static inline bool lattice__runner_is_root(const struct lattice__runner *runner)
{
    return runner->order->index == 0;
}

static inline const char *lattice__runner_node_name(const struct lattice__runner *runner)
{
    return runner->plan ? runner->plan->nodes[runner->order->index]->name : runner->order->address;
}

/* course.c: from the plan to the end. */
bool lattice__course_open(struct lattice__runner *runner);
void lattice__course_take_plan(struct lattice__runner *runner, const PB(StepPlan) *plan);
/* Has it soon do whatever has become possible. */
void lattice__course_wake(struct lattice__runner *runner);
/* Ends the step everywhere. */
void lattice__course_fail(struct lattice__runner *runner, struct lattice__fate cause);
/* The same, for a failure of this node. NULL stands for a lack of memory. */
void lattice__course_fail_here(struct lattice__runner *runner, const lattice_error *error);
/* Ends the ranks here and below. */
void lattice__course_stop(struct lattice__runner *runner);
void lattice__course_stop_with_job(struct lattice__runner *runner);
/* Takes a client's input, on each node. */
void lattice__course_obey(struct lattice__runner *runner, const PB(StepInput) *input);
void lattice__course_adopt_agent(struct lattice__runner *runner, struct lattice__conduit *conduit);
void lattice__course_write_end(const PB(StepEnd) *end);

/* entrance.c */
lattice_status lattice__entrance_open_local(struct lattice__runner *runner, lattice_error *error);
lattice_status lattice__entrance_open_network(struct lattice__runner *runner, lattice_error *error);
/* To the node that is child number `child` of this one. NULL when memory runs out. */
struct lattice__conduit *lattice__entrance_dial(struct lattice__runner *runner, uint32_t child,
                                                const PB(StepNode) *node,
                                                const struct lattice__conduit_options *options);
void lattice__entrance_close(struct lattice__entrance *entrance);
struct lattice__conduit_options lattice__entrance_options(struct lattice__runner *runner,
                                                          bool is_tcp);

/* links.c: the parent and the children. */
void lattice__links_adopt_parent(struct lattice__runner *runner, struct lattice__conduit *conduit);
void lattice__links_dial_children(struct lattice__runner *runner);
void lattice__links_dismiss_children(struct lattice__runner *runner);
/* These do nothing where there is nobody. */
void lattice__links_send_up(struct lattice__runner *runner, const PB(StepPacket) *packet);
void lattice__links_send_down(struct lattice__runner *runner, const PB(StepPacket) *packet);
void lattice__links_send_wireup(uint32_t neighbour, const void *bytes, size_t size, void *userdata);

/* viewer.c: the root's client. */
bool lattice__viewer_open(struct lattice__runner *runner);
void lattice__viewer_close(struct lattice__runner *runner);
void lattice__viewer_adopt(struct lattice__runner *runner, struct lattice__conduit *conduit,
                           const PB(StepInput) *start, bool is_direct);
/* Once there is a plan, and when the job is being stopped: sets how long it may stay away. */
void lattice__viewer_expect(struct lattice__runner *runner);
void lattice__viewer_add(struct lattice__runner *runner, const PB(StepOutput) *output);
void lattice__viewer_pump(struct lattice__runner *runner);
/* Whether it has all that was added, or never will. */
bool lattice__viewer_is_served(const struct lattice__runner *runner);

/* ranks.c: starting them. */
lattice_status lattice__ranks_prepare(struct lattice__runner *runner, lattice_error *error);
/* Does nothing the second time, or once the step is ending. */
void lattice__ranks_start(struct lattice__runner *runner);

/* exits.c: signalling them, and seeing them end. */
bool lattice__exits_open(struct lattice__runner *runner);
void lattice__exits_reap(struct lattice__runner *runner);
/* One that a user asks for. With `is_typed`, a terminal's goes only to its foreground. */
void lattice__exits_signal(struct lattice__runner *runner, uint32_t signal, bool is_typed);
void lattice__exits_force(struct lattice__runner *runner);
void lattice__exits_leave_to_job(struct lattice__runner *runner);
void lattice__exits_hang_up(struct lattice__runner *runner);
/* Whether there is no process left to wait for. */
bool lattice__exits_are_over(const struct lattice__runner *runner);

/* pty.c. These do nothing on a node that has none. */
lattice_status lattice__pty_open(struct lattice__runner *runner, lattice_error *error);
void lattice__pty_close(struct lattice__runner *runner);
void lattice__pty_resize(struct lattice__runner *runner, const PB(Terminal) *size);
/* 0 if there is none. */
pid_t lattice__pty_get_foreground(const struct lattice__runner *runner);
/* A shell ignores SIGTERM, so it is sent SIGHUP once it has no command running. */
void lattice__pty_dismiss_shell(struct lattice__runner *runner);

/* files.c */
/* `flags` are for open(). `rank` counts only if the pattern names it. */
lattice_status lattice__rank_file_open(const struct lattice__runner *runner, const char *pattern,
                                       uint32_t rank, int flags, int *fd, lattice_error *error);

/* streams.c: reading what the ranks write. */
lattice_status lattice__streams_prepare(struct lattice__runner *runner, lattice_error *error);
/* Which of the client's standard streams the ranks' output or error goes to. -1 for a file. */
int lattice__streams_get_clients(const PB(StepSpec) *spec, bool is_error);
/* Gives the rank's ends, for the caller to close. The second is -1 if they are one. */
lattice_status lattice__streams_open(struct lattice__rank *rank, int fds[2], lattice_error *error);
/* Reads what is there, if there is room for it. */
void lattice__streams_read(struct lattice__rank *rank);
void lattice__streams_close(struct lattice__rank *rank);
/* Gives those that have waited for room their turn. False if none could have it. */
bool lattice__streams_pump(struct lattice__runner *runner);
/* No more will be written: they close once they are empty. */
void lattice__streams_finish(struct lattice__runner *runner);

/* outlet.c */
/* `branch` is NULL for this node's own. */
void lattice__outlet_add(struct lattice__runner *runner, struct lattice__branch *branch,
                         const PB(StepOutput) *output);
void lattice__outlet_notify(struct lattice__runner *runner, const char *format, ...)
    PRINTF_LIKE(2, 3);
void lattice__outlet_write(struct lattice__runner *runner, int file, const void *bytes,
                           size_t size);
void lattice__outlet_pump(struct lattice__runner *runner);
void lattice__outlet_close(struct lattice__runner *runner);

/* feed.c */
lattice_status lattice__feed_prepare(struct lattice__runner *runner, lattice_error *error);
/* Gives the rank's end, for the caller to close; -1 if it has no input. */
lattice_status lattice__feed_open(struct lattice__rank *rank, int *fd, lattice_error *error);
void lattice__feed_add(struct lattice__runner *runner, ProtobufCBinaryData data);
void lattice__feed_end(struct lattice__runner *runner);
void lattice__feed_credit(struct lattice__branch *branch, size_t bytes);
/* `reader` is a rank or a branch that takes no more. */
void lattice__feed_drop(struct lattice__runner *runner, const void *reader);
/* The bytes that some taker has yet to take. */
size_t lattice__feed_get_backlog(const struct lattice__runner *runner);
void lattice__feed_pump(struct lattice__runner *runner);
void lattice__feed_close(struct lattice__runner *runner);

#endif
