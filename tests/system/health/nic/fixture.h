/* A machine in a scratch directory, the NIC source on it, and a receiver of its events. */
#ifndef LATTICE_TESTS_NIC_FIXTURE_H
#define LATTICE_TESTS_NIC_FIXTURE_H

#include "base/buffer.h"
#include "support/test.h"
#include "support/tree.h"

#define IB "sys/class/infiniband/"
#define NET "sys/class/net/"

void set_up_machine(void);
void tear_down_machine(void);

/* A working InfiniBand port, with its counters at zero. `address` may be NULL. */
void add_card(const char *device, const char *address);
void add_interface(const char *name, const char *address);
/* `port` is such as "mlx5_0/ports/1". */
void take_down(const char *port);
void bring_up(const char *port);

/* Ends any source, and opens one with what that had saved. NULL keeps the settings. */
lattice_status try_start(const char *settings);
void start(const char *settings);
void reboot(void);
/* Each poll comes a second after the last. */
lattice_status try_poll(void);
void poll_for(int seconds);
void pass_time(int seconds);
void save(struct lattice__buffer *bytes);
lattice_status restore(const char *bytes, size_t size);
/* As for a receiver that has lost all it knew. Gives the notes. */
const char *restate(void);

/* The faults that a receiver holds, sorted, as "mlx5_0/1 LINK_DOWN fatal, mlx5_1/1 LINK_SLOW". */
const char *open_faults(void);
#define assert_faults(expected) ck_assert_str_eq(open_faults(), expected)
/* The events since the last call, one "CHECK: MESSAGE" on each line. */
const char *take_events(void);
/* How often the last fatal fault was cleared. */
extern int releases;

#endif
