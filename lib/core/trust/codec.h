/* The saved records of trust. The codec's context is the engine, for the UUIDs of peers. */
#ifndef LATTICE_TRUST_CODEC_H
#define LATTICE_TRUST_CODEC_H

#include "base/codec.h"
#include "core/trust/model.h"

void lattice__trust_code_options(struct codec *codec, lattice_trust_options *options);
void lattice__trust_code_fleet(struct codec *codec, struct fleet *fleet);
/* Reading needs a zeroed record, and gives the caller `*dossier` also if it fails. */
void lattice__trust_code_gpu(struct codec *codec, struct record *record, struct dossier **dossier);

#endif
