/* The saved records of the health engine. */
#ifndef LATTICE_CORE_HEALTH_CODEC_H
#define LATTICE_CORE_HEALTH_CODEC_H

#include "base/codec.h"
#include "core/health/model.h"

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
