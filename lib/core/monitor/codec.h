/* Saved state. One description of each record serves for writing it and for reading it. */
#ifndef LATTICE_MONITOR_CODEC_H
#define LATTICE_MONITOR_CODEC_H

#include <stdbool.h>

#include <lattice/monitor.h>

#include "base/buffer.h"
#include "base/error.h"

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
lattice_status lattice__codec_close(struct codec *codec, lattice_error *error);

static inline lattice_status lattice__codec_refuse(lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_CORRUPT, "Start a new one, which warms up again.",
                         "the saved monitor is damaged, or of another kind");
}

/* `status` is that of making something from what was read. */
static inline lattice_status lattice__codec_check(const struct codec *codec, lattice_status status,
                                                  lattice_error *error)
{
    if (status == LATTICE_ERR_NOMEM)
        return status;
    return codec->failed || status != LATTICE_OK ? lattice__codec_refuse(error) : LATTICE_OK;
}

/* Writing changes nothing that these are given. */
void lattice__codec_number(struct codec *codec, uint64_t *number, uint64_t most);
void lattice__codec_reals(struct codec *codec, double *reals, size_t count);
void lattice__codec_name(struct codec *codec, char name[LATTICE_SOURCE_BYTES]);

#endif
