/* Plays the agents, the supervisors and the client around real lattice-step processes. */
#ifndef LATTICE_TESTS_SERVICE_STEP_FIXTURE_H
#define LATTICE_TESTS_SERVICE_STEP_FIXTURE_H

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../../support/test.h"
#include "core/step/window.h"
#include "system/net/conduit.h"
#include "system/net/wire.h"

#define COMPLETED PB_ENUM(ALLOCATION_STATE, COMPLETED)
#define FAILED PB_ENUM(ALLOCATION_STATE, FAILED)
#define CANCELLED PB_ENUM(ALLOCATION_STATE, CANCELLED)

enum {
    DEEP = 19, /* Nodes of a tree with two levels: n17 and n18 are under n1. */
    MOST_RANKS = 300,
};

struct node {
    PB(StepOrder) order;
    PB(StepNode) entry;
    char name[8];
    pid_t pid; /* 0 once it has exited. */
    struct lattice__conduit *agent;
    PB(StepReady) *ready;
};

struct client {
    struct lattice__conduit *conduit;
    struct lattice__window window;
    struct lattice__buffer out, err, notices;
    PB(StepEnd) *end;
    bool is_attached;
    bool is_stalled; /* It acknowledges nothing. */
};

/* Change these between lay_out() and the start. */
extern PB(StepPlan) plan;
extern PB(StepSpec) spec;
extern struct node nodes[DEEP];
extern char *short_wait; /* A variable for every lattice-step, as NAME=VALUE. */

extern struct client client;
extern PB(StepEnd) *reported; /* To the root's agent. */

void add_fixture(TCase *tests);

/* A step of `ranks`, dealt to the nodes in blocks, that runs `script` in the scratch directory. */
void lay_out(uint32_t node_count, uint32_t ranks, const char *script);
void start_node(struct node *node);
/* Starts and adopts them all. */
void start_nodes(void);
void adopt(struct node *node);
void send_plan(void);
void attach(struct client *who, bool is_direct);
void detach(struct client *who);
/* All of those, with the client on a tunnel. */
void start(void);
/* Waits until the client has the end, if there is one, and every lattice-step has exited with 0. */
const PB(StepEnd) *finish(void);
const PB(StepEnd) *run(void);

void send_input(PB(StepInput) input);
#define SEND(KIND, ...) send_input(PB_FROM_CLIENT(KIND, __VA_ARGS__))
void type(const char *text);
void kill_node(struct node *node);

void turn(void);
#define RUN_UNTIL(condition) \
    while (!(condition))     \
    turn()
size_t count_in(const char *text, const char *part);
#define AWAIT_OUTPUT(part, times) RUN_UNTIL(count_in(client.out.data, part) >= (times))

/* These lend their result until the test ends. A file that is missing is empty. */
const char *read_file(const char *name);
const char *sorted(const char *text);
void write_file(const char *name, const char *text);
bool is_alive(long pid);

#endif
