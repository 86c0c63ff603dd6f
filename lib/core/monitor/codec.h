/* Saved state. One description of each record serves for writing it and for reading it. */
#ifndef LATTICE_MONITOR_CODEC_H
#define LATTICE_MONITOR_CODEC_H

#include <stdbool.h>

#include <lattice/monitor.h>

#include "base/buffer.h"

enum saved_kind {
    SAVED_DETECTOR = 1,
    SAVED_SPIKE_DETECTOR = 2,
    SAVED_FLEET = 3,
    SAVED_OUTPUT_MONITOR = 4,
};

/* After a failure every read gives zero, so check once, before what was read is used. */
struct codec {
    bool is_reading, failed;
    struct lattice__buffer out;
    const unsigned char *at, *end;
};

struct codec lattice__codec_create(enum saved_kind kind);
/* Releases the codec, also when it fails. */
lattice_status lattice__codec_take(struct codec *codec, void **bytes, size_t *size,
                                   lattice_error *error);

lattice_status lattice__codec_open(struct codec *codec, enum saved_kind kind, const void *bytes,
                                   size_t size, lattice_error *error);
/* Given the status of making a handle from options that were read. */
lattice_status lattice__codec_check(const struct codec *codec, lattice_status status,
                                    lattice_error *error);
lattice_status lattice__codec_close(struct codec *codec, lattice_error *error);

/* Writing changes nothing that these are given. */
void lattice__codec_number(struct codec *codec, uint64_t *number, uint64_t most);
void lattice__codec_reals(struct codec *codec, double *reals, size_t count);
void lattice__codec_name(struct codec *codec, char name[LATTICE_SOURCE_BYTES]);

#endif
