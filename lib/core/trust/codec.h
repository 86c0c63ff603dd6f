/* One description of each record serves for writing it and for reading it, so the two cannot drift
 * apart. Writing changes nothing that it is given. */
#ifndef LATTICE_TRUST_CODEC_H
#define LATTICE_TRUST_CODEC_H

#include "base/arena.h"
#include "base/buffer.h"
#include "core/trust/model.h"

/* After a failure every read gives zero, so check once, before what was read is used. */
struct codec {
    const lattice_trust *trust;  /* For the UUIDs of peers. */
    struct lattice__buffer *out; /* NULL when reading. */
    const unsigned char *at, *end;
    struct lattice__arena arena; /* Owns the names that were read. */
    bool failed;
};

void lattice__trust_code_64(struct codec *codec, uint64_t *value);
void lattice__trust_code_32(struct codec *codec, uint32_t *value, uint32_t most);
/* NULL is the same as empty. */
void lattice__trust_code_name(struct codec *codec, const char **name);
void lattice__trust_code_options(struct codec *codec, lattice_trust_options *options);
void lattice__trust_code_fleet(struct codec *codec, struct fleet *fleet);
/* Reading needs a zeroed record, and gives the caller `*dossier` also if it fails. */
void lattice__trust_code_gpu(struct codec *codec, struct record *record, struct dossier **dossier);

#endif
