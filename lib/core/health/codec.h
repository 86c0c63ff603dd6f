/* One description of each record serves for writing it and for reading it, so the two cannot drift
 * apart. Writing changes nothing that it is given. */
#ifndef LATTICE_CORE_HEALTH_CODEC_H
#define LATTICE_CORE_HEALTH_CODEC_H

#include "base/buffer.h"
#include "core/health/model.h"

/* After a failure every read gives zero, so check once, before what was read is used. */
struct codec {
    struct lattice__buffer *out; /* NULL when reading. */
    const unsigned char *at, *end;
    struct lattice__arena arena; /* Owns the text and the lists that were read. */
    bool failed;
};

void lattice__health_code_64(struct codec *codec, uint64_t *value);
void lattice__health_code_32(struct codec *codec, uint32_t *value, uint32_t most);
void lattice__health_code_word(struct codec *codec, char *text, size_t capacity);
void lattice__health_code_options(struct codec *codec, lattice_health_options *options);
void lattice__health_code_policies(struct codec *codec, lattice_health_policies *all);
void lattice__health_code_description(struct codec *codec, lattice_health_node *node);
void lattice__health_code_breaker(struct codec *codec, struct breaker *breaker);
void lattice__health_code_blame(struct codec *codec, struct blame *blame);
/* What a node has that is in no part. */
void lattice__health_code_observations(struct codec *codec, struct node *node);
/* Reading gives the caller `*address` also if it fails. */
void lattice__health_code_dossier(struct codec *codec, struct dossier **address);

#endif
